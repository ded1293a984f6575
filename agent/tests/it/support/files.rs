//! Scratch files on a real disk, in a known state of the page cache.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

use super::{MIB, env};

/// A directory that goes away when dropped.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let parent = env::test_directory();
        std::fs::create_dir_all(&parent).unwrap();
        Self(TempDir::new_in(parent.canonicalize().unwrap()).unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// A new file that is on the disk, and not in the cache.
    pub fn cold_file(&self, name: impl AsRef<Path>, mib: u64) -> PathBuf {
        let path = self.join(name);
        let mut file = File::create(&path).unwrap();
        let block = vec![0xa5; MIB as usize];
        (0..mib).for_each(|_| file.write_all(&block).unwrap());
        chill(&path);
        path
    }

    /// A new file that is on the disk, and in the cache.
    pub fn warm_file(&self, name: impl AsRef<Path>, mib: u64) -> PathBuf {
        let path = self.cold_file(name, mib);
        io::copy(&mut File::open(&path).unwrap(), &mut io::sink()).unwrap();
        path
    }
}

/// Drops from the cache the pages of one file that nobody has mapped.
pub fn chill(path: &Path) {
    let file = File::open(path).unwrap();
    file.sync_all().unwrap();
    fadvise(&file, 0, None, Advice::DontNeed).unwrap();
}
