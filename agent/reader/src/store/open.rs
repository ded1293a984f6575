//! Keeps files open, since setting one up for direct reads can take a trial read.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use object_store::Result;

use crate::cache::Version;
use crate::{Error, Source};

/// How many files stay open. Each takes two descriptors.
const MOST: usize = 64;

pub struct OpenFiles(quick_cache::sync::Cache<PathBuf, (Source, Version)>);

impl Default for OpenFiles {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::new(MOST))
    }
}

impl OpenFiles {
    /// The file that is at `path` now.
    pub async fn get(&self, path: PathBuf) -> Result<(Source, Metadata)> {
        if let Some((source, version)) = self.0.get(&path) {
            // An open file's path is in the kernel's memory, so this does not wait for a disk.
            match path.metadata() {
                Ok(metadata) if Version::of(&metadata) == version => return Ok((source, metadata)),
                _ => self.close(&path),
            }
        }
        let (source, metadata) = tokio::task::spawn_blocking(|| open(path)).await??;
        self.0.insert(
            source.path().into(),
            (source.clone(), Version::of(&metadata)),
        );
        Ok((source, metadata))
    }

    pub fn close(&self, path: &Path) {
        self.0.remove(path);
    }
}

fn open(path: PathBuf) -> crate::Result<(Source, Metadata)> {
    if path.is_dir() {
        let cause = io::Error::new(io::ErrorKind::NotFound, "it is a directory");
        return Err(Error::Open { path, cause });
    }
    let (source, metadata) = Source::with_metadata(path)?;
    source.direct();
    Ok((source, metadata))
}
