//! Tells the folders and cgroups of a run that was killed outright from those of one that goes on.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub const PREFIX: &str = "pagestall-ab-";

/// A lock on a folder, which ends with this process however that ends.
pub struct Claim {
    _lock: Option<File>,
}

impl Claim {
    /// Where nothing can be locked, nothing is taken for abandoned either.
    pub fn on(folder: &Path) -> Self {
        Self {
            _lock: lock(folder),
        }
    }
}

fn lock(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|it| it.try_lock().is_ok())
}

/// This user's unclaimed folders in `parent` whose names are the prefix and something that `fits`.
pub fn abandoned(parent: &Path, fits: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let is_ours = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        name.to_str()
            .and_then(|it| it.strip_prefix(PREFIX))
            .is_some_and(&fits)
            && entry
                .metadata()
                .is_ok_and(|it| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw())
    };
    let ours = fs::read_dir(parent)
        .into_iter()
        .flatten()
        .flatten()
        .filter(is_ours);
    ours.map(|entry| entry.path())
        .filter(|it| lock(it).is_some())
        .collect()
}
