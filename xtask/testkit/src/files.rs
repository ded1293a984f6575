//! Scratch files on a real disk, in a known state of the page cache.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, fadvise};
use tempfile::{Builder, TempDir};

use crate::{MIB, env};

/// A directory that goes away when dropped.
pub struct Scratch(TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self::made_by(&Builder::new())
    }
}

impl Scratch {
    pub fn new() -> Self {
        Self::default()
    }

    /// With just this name, which saved files will show.
    pub fn named(name: &str) -> Self {
        Self::made_by(Builder::new().prefix(name).rand_bytes(0))
    }

    fn made_by(builder: &Builder) -> Self {
        let parent = env::test_directory();
        std::fs::create_dir_all(&parent).unwrap();
        Self(builder.tempdir_in(parent.canonicalize().unwrap()).unwrap())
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

    /// A new file of holes: reading it fills the cache and leaves the disk alone.
    pub fn sparse_file(&self, name: impl AsRef<Path>, mib: u64) -> PathBuf {
        let path = self.join(name);
        File::create(&path).unwrap().set_len(mib * MIB).unwrap();
        path
    }

    /// A new folder with the files 0, 1, 2…, all of holes.
    pub fn sparse_files(&self, name: &str, count: u64, kib: u64) -> PathBuf {
        let folder = self.join(name);
        std::fs::create_dir(&folder).unwrap();
        for number in 0..count {
            File::create(folder.join(number.to_string()))
                .unwrap()
                .set_len(kib << 10)
                .unwrap();
        }
        folder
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

/// How much of a file is in the cache, by mincore.
pub fn cached_bytes(path: &Path) -> f64 {
    // SAFETY: the contents are never read.
    let map = unsafe { memmap2::Mmap::map(&File::open(path).unwrap()) }.unwrap();
    let mut pages = vec![0; map.len().div_ceil(env::page_bytes() as usize)];
    // SAFETY: `pages` has a byte for each page of the mapping.
    let status = unsafe { libc::mincore(map.as_ptr() as _, map.len(), pages.as_mut_ptr()) };
    assert_eq!(status, 0);
    pages.iter().filter(|page| *page & 1 == 1).count() as f64 * env::page_bytes() as f64
}

/// What is cached, or was until the kernel reclaimed it, which some hosts do to any idle page.
pub fn undropped_bytes(path: &Path) -> f64 {
    const CACHESTAT: libc::c_long = 451;
    let (file, whole, mut pages) = (File::open(path).unwrap(), [0u64; 2], [0u64; 5]);
    // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`.
    let status = unsafe { libc::syscall(CACHESTAT, file.as_raw_fd(), &whole, &mut pages, 0) };
    assert_eq!(status, 0, "this test needs cachestat, of Linux 6.5");
    let [cached, _, _, reclaimed, _] = pages;
    ((cached + reclaimed) * env::page_bytes()) as f64
}

/// What a folder holds, sorted.
pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// Bytes that differ from place to place, and are never zero.
pub fn pattern(len: u64) -> Vec<u8> {
    let byte = |at: u64| ((at * 0x9e37_79b1) >> 13 ^ at >> 12) as u8 | 1;
    (0..len).map(byte).collect()
}

/// Makes other processes wait when they open `path`, until the result is dropped.
pub fn lease(path: &Path) -> File {
    let file = File::open(path).unwrap();
    // The kernel tells of a waiting process by a signal, so choose one that is ignored.
    const F_SETSIG: i32 = 10;
    for (command, argument) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_WRLCK)] {
        // SAFETY: both commands take an integer, and the descriptor is open.
        let result =
            unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&file), command, argument) };
        assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
    }
    file
}
