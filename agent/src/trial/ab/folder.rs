//! A temporary folder for the files that `ab` makes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use pagestall_model::{Name, units};
use tempfile::TempDir;

use super::leftovers::{self, FolderLock};

const SUFFIX: &str = ".tmp";
/// The name of each file in the folder starts with this.
const PART: &str = "part-";
const DEFAULT_BYTES: u64 = 1 << 30;

/// Removes its files when dropped.
pub struct Folder {
    directory: TempDir,
    _lock: FolderLock,
    pub files: Vec<PathBuf>,
}

pub fn unusable(parent: &Path) -> String {
    let name = Name::from_os(parent);
    format!("cannot write under {name} (name another place with --dir)")
}

fn free_bytes(parent: &Path) -> Result<u64> {
    let disk = rustix::fs::statfs(parent).with_context(|| unusable(parent))?;
    ensure!(
        disk.f_type as u32 != libc::TMPFS_MAGIC as u32,
        "{} is in memory (tmpfs), where nothing is cold; name a directory on a disk with --dir",
        Name::from_os(parent)
    );
    Ok(disk.f_bavail.saturating_mul(disk.f_bsize as u64))
}

/// A data size that fits easily both on the disk under `parent` and in the page cache.
pub fn default_bytes(parent: &Path) -> Result<u64> {
    let room = crate::trial::room_for_cache();
    Ok(DEFAULT_BYTES.min(free_bytes(parent)? / 2).min(room / 2))
}

impl Folder {
    /// Makes a folder for `bytes` of data. If the disk lacks the space, the error suggests
    /// `remedy`.
    pub fn new(parent: &Path, bytes: u64, remedy: &str) -> Result<Self> {
        let (needed, free) = (bytes.saturating_add(bytes / 16), free_bytes(parent)?);
        ensure!(
            needed <= free,
            "the data needs {} of free space and {} has {}; {remedy} or name another --dir",
            units::bytes(needed),
            Name::from_os(parent),
            units::bytes(free),
        );
        let directory = tempfile::Builder::new()
            .prefix(leftovers::PREFIX)
            .suffix(SUFFIX)
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(parent);
        let directory = directory.with_context(|| unusable(parent))?;
        Ok(Self {
            _lock: FolderLock::on(directory.path()),
            directory,
            files: Vec::new(),
        })
    }

    /// Creates the next numbered file, with `ending` at the end of its name.
    pub fn add(&mut self, ending: &str) -> std::io::Result<File> {
        let path = (self.directory.path()).join(format!("{PART}{}{ending}", self.files.len()));
        File::create_new(self.files.push_mut(path))
    }

    /// Moves the files into `directory`. It fails rather than overwrite an existing file.
    pub fn keep_in(self, directory: &Path) -> Result<()> {
        let moves = self.files.iter();
        let moves = moves.filter_map(|from| Some((from, directory.join(from.file_name()?))));
        if let Some((_, taken)) = moves.clone().find(|(_, to)| to.symlink_metadata().is_ok()) {
            bail!(
                "{} exists; remove it or name another --dir",
                Name::from_os(taken)
            );
        }
        for (from, to) in moves {
            fs::rename(from, &to)
                .with_context(|| format!("cannot write {}", Name::from_os(&to)))?;
        }
        Ok(())
    }
}

/// Removes what killed runs made under `parent`, and nothing else. Returns the folders.
pub fn remove_leftovers(parent: &Path) -> Vec<PathBuf> {
    let mut folders = leftovers::abandoned(parent, |name| name.ends_with(SUFFIX));
    folders.retain(|folder| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let parts = entries.filter(|it| it.file_name().to_string_lossy().starts_with(PART));
        parts.for_each(|part| _ = fs::remove_file(part.path()));
        fs::remove_dir(folder).is_ok()
    });
    folders
}

/// Syncs `file` and drops it from the page cache, where it would evict other processes' pages.
pub fn flush(file: &File) -> std::io::Result<()> {
    file.sync_data()?;
    Ok(rustix::fs::fadvise(
        file,
        0,
        None,
        rustix::fs::Advice::DontNeed,
    )?)
}
