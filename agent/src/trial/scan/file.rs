//! An input file that either stays open or is opened for each use.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pagestall_reader::Source;

pub struct InputFile {
    pub path: PathBuf,
    pub size: u64,
    /// The inode and its modification time, from before the file was first opened.
    version: Option<(u64, i64, i64)>,
    kept: Option<Source>,
}

impl InputFile {
    pub fn open(path: &Path) -> Result<Self> {
        let version = version(path);
        let source = Source::open(path)?;
        Ok(Self {
            path: path.into(),
            size: source.size(),
            version,
            kept: Some(source),
        })
    }

    pub fn close(&mut self) {
        self.kept = None;
    }

    /// The open file. If it has to be opened again, it must be the same as it was, since its
    /// metadata is not read again.
    pub fn source(&self) -> Result<Source> {
        if let Some(source) = &self.kept {
            return Ok(source.clone());
        }
        let source = Source::open(&self.path)?;
        ensure!(
            (version(&self.path), source.size()) == (self.version, self.size),
            "{:?} changed during the scan",
            self.path
        );
        Ok(source)
    }
}

fn version(path: &Path) -> Option<(u64, i64, i64)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.ino(), metadata.mtime(), metadata.mtime_nsec()))
}
