//! Reads what procfs, sysfs and the cgroup file systems say about this host.
//!
//! Paths are resolved under a [`Root`], so that tests can substitute a directory of files. Nothing
//! here writes to the host or needs the probes.
//!
//! A process or cgroup can disappear at any time, and a file may be unreadable. Most functions
//! therefore return `None` or an empty value instead of an error. Processes choose their own names
//! and paths, so files are parsed as bytes and not as UTF-8, and no content may cause a panic.
//!
//! `/proc` may belong to another PID namespace. Check [`Root::has_own_proc`] before looking up a
//! pid that came from the probes.

pub mod capabilities;
pub mod cgroup;
pub mod maps_reader;
pub mod mounts;
pub mod open_files;
pub mod pods;
pub mod proc;
pub mod storage;
pub mod sudo;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

/// The root under which `/proc` and `/sys` are found; tests use a directory of their own.
#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Default for Root {
    fn default() -> Self {
        Self("/".into())
    }
}

impl Root {
    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        fs::read(self.join(path)).ok()
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n')
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

fn number<T: std::str::FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.trim().parse().ok()
}

fn hex(word: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(word).ok()?, 16).ok()
}

/// The number after `key` in a file of `key value` lines.
fn field(text: &[u8], key: &str) -> Option<u64> {
    lines(text).find_map(|line| {
        let mut words = words(line);
        (words.next()? == key.as_bytes()).then(|| number(words.next()?))?
    })
}
