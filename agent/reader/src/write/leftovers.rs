//! The temporary names of drafts, and the removal of those that a crash has left behind.
//!
//! A writer holds an `flock` on its draft while that has a temporary name. The kernel releases the
//! lock when the process dies, so a draft that can be locked is a leftover.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use quick_cache::sync::Cache;
use rustix::fs::{self, AtFlags, Dir, Mode, OFlags};

/// `object_store` leaves names that end in `#` and digits out of its listings.
const PREFIX: &str = ".draft#";
/// Listing a large folder costs more than writing a small file, so not every writer does it.
const BETWEEN_SWEEPS: Duration = Duration::from_secs(60);
const MOST_FOLDERS: usize = 4096;

/// The device, the inode and, since inodes are reused, the time of creation.
type FolderId = (u64, u64, Option<SystemTime>);

pub fn interim_name() -> String {
    format!("{PREFIX}{}", RandomState::new().hash_one(()))
}

fn is_interim_name(name: &str) -> bool {
    let number = name.strip_prefix(PREFIX).unwrap_or_default();
    !number.is_empty() && number.bytes().all(|it| it.is_ascii_digit())
}

/// Marks a draft as in use. Where locks do not work, a sweep cannot take one either.
pub fn protect(draft: &File) {
    while draft
        .lock()
        .is_err_and(|it| it.kind() == io::ErrorKind::Interrupted)
    {}
}

/// Removes the leftovers in `folder`, unless this process has just done so.
pub fn sweep(folder: &File) -> io::Result<()> {
    static SWEPT: LazyLock<Cache<FolderId, Instant>> = LazyLock::new(|| Cache::new(MOST_FOLDERS));
    let metadata = folder.metadata()?;
    let id = (metadata.dev(), metadata.ino(), metadata.created().ok());
    if SWEPT
        .get(&id)
        .is_some_and(|at| at.elapsed() < BETWEEN_SWEEPS)
    {
        return Ok(());
    }
    SWEPT.insert(id, Instant::now());
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name.to_str().is_ok_and(is_interim_name)
            && let Ok(draft) = fs::openat(folder, name, flags, Mode::empty()).map(File::from)
            && draft.try_lock_shared().is_ok()
        {
            let _ = fs::unlinkat(folder, name, AtFlags::empty());
        }
    }
    Ok(())
}
