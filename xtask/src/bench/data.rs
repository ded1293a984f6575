//! Files to read, in a known state of the page cache.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Bench;

/// A file of this size that no file system can compress or share, and that is not cached.
pub fn noise(bench: &Bench, mib: u64) -> Result<PathBuf> {
    let path = bench.scratch.path().join(format!("noise-{mib}"));
    if !path.exists() {
        let mut noise = io::BufReader::with_capacity(1 << 20, File::open("/dev/urandom")?);
        File::create(&path)
            .and_then(|mut file| io::copy(&mut noise.by_ref().take(mib << 20), &mut file))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    chill(&path)?;
    Ok(path)
}

pub fn chill(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    file.sync_all()?;
    // SAFETY: the descriptor is open, and the call touches no memory of ours.
    match unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

pub fn warm(path: &Path) -> io::Result<()> {
    io::copy(&mut File::open(path)?, &mut io::sink()).map(drop)
}
