//! Finds the folders and cgroups that a killed run left behind. A running `ab` holds a lock on each
//! of its own, so one that can be locked has been abandoned.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub const PREFIX: &str = "pagestall-ab-";

/// A lock on a folder. The kernel releases it when this process ends, even by SIGKILL.
pub struct FolderLock {
    _lock: Option<File>,
}

impl FolderLock {
    /// A failure to lock is ignored: on such a file system no other run can lock the folder either,
    /// so none takes it for abandoned.
    pub fn on(folder: &Path) -> Self {
        Self {
            _lock: lock(folder),
        }
    }
}

fn lock(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|it| it.try_lock().is_ok())
}

/// This user's unlocked folders in `parent` that are named [`PREFIX`] plus something that `fits`.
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
