//! An open file, with the direct descriptor and the mappings that readers share.

use std::fmt;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::direct::Direct;
use super::mapping::Mapping;
use super::overwrites::{Doubt, Overwrites};
use super::{Advice, Error, Request, Result, lock};

/// An open file or block device, for any number of readers and threads. Clones are cheap.
#[derive(Clone)]
pub struct Source(Arc<Inner>);

struct Inner {
    path: PathBuf,
    size: u64,
    file: File,
    direct: OnceLock<Direct>,
    overwrites: Overwrites,
    mappings: Mutex<Vec<(Advice, Arc<Mapping>)>>,
}

impl Source {
    /// Opens `path` for reading, and notes its size.
    ///
    /// # Errors
    ///
    /// Also for what cannot be read at an offset, such as a directory or a pipe.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        match open_sized(&path) {
            Err(cause) => Err(Error::Open { path, cause }),
            Ok((file, size)) => Ok(Self::new(path, file, size)),
        }
    }

    /// Opens `path`, and returns metadata that agrees with the source's size even while the file
    /// grows.
    #[cfg(feature = "object-store")]
    pub(super) fn with_metadata(path: PathBuf) -> Result<(Self, std::fs::Metadata)> {
        match open_sized(&path).and_then(|(file, _)| Ok((file.metadata()?, file))) {
            Err(cause) => Err(Error::Open { path, cause }),
            Ok((metadata, file)) => Ok((Self::new(path, file, metadata.len()), metadata)),
        }
    }

    fn new(path: PathBuf, file: File, size: u64) -> Self {
        Self(Arc::new(Inner {
            path,
            size,
            file,
            direct: OnceLock::new(),
            overwrites: Overwrites::new(),
            mappings: Mutex::default(),
        }))
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Its length in bytes when it was opened.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn file(&self) -> &File {
        &self.0.file
    }

    pub(super) fn direct(&self) -> &Direct {
        let reopen = |flags| self.reopen(flags);
        self.0
            .direct
            .get_or_init(|| Direct::open(self.path(), self.file(), self.size(), reopen))
    }

    /// Succeeds if every write that left the change time `changed_ns` has ended.
    pub(super) fn rule_out_writes(
        &self,
        changed_ns: i64,
        now_ns: i64,
    ) -> std::result::Result<(), Doubt> {
        (self.0.overwrites).rule_out(self.file(), || self.reopen(0), changed_ns, now_ns)
    }

    /// The descriptor to read from, and the alignment that it demands.
    pub(super) fn route(&self, direct: bool) -> (&File, usize) {
        match direct.then(|| self.direct()) {
            Some(Direct::Granted { file, align }) => (file, *align),
            _ => (self.file(), 1),
        }
    }

    /// Opens the same file again, even if it has been renamed, with its own flags and position.
    pub(super) fn reopen(&self, flags: i32) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).custom_flags(flags);
        let file = match options.open(format!("/proc/self/fd/{}", self.file().as_raw_fd())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => options.open(self.path()),
            other => other,
        }?;
        let (old, new) = (self.file().metadata()?, file.metadata()?);
        if (old.dev(), old.ino()) != (new.dev(), new.ino()) {
            return Err(io::Error::other("the file was replaced"));
        }
        Ok(file)
    }

    /// The mapping for `advice`, which all threads share as they would in an engine.
    pub(super) fn mapping(&self, advice: Advice) -> Result<Arc<Mapping>> {
        let mut mappings = lock(&self.0.mappings);
        if let Some((_, mapping)) = mappings.iter().find(|(other, _)| *other == advice) {
            return Ok(mapping.clone());
        }
        let mapping = Mapping::new(self.file(), self.size()).map_err(|e| self.failed(0, e))?;
        let mapping = Arc::new(mapping);
        mappings.push((advice, mapping.clone()));
        Ok(mapping)
    }

    pub(super) fn check(&self, request: &Request) -> Result<()> {
        let size = self.size();
        match request.ranges().find(|r| r.start > r.end || r.end > size) {
            None => Ok(()),
            Some(range) => Err(Error::OutOfRange {
                path: self.path().into(),
                range,
                size,
            }),
        }
    }

    /// Fails if bytes that were handed out may have been zeros instead of the file's.
    pub(crate) fn verify(&self) -> Result<()> {
        let size = self.file().seek(SeekFrom::End(0));
        if size.map_err(|cause| self.failed(0, cause))? < self.size() {
            return Err(self.shrank());
        }
        let mappings = lock(&self.0.mappings);
        match mappings.iter().find_map(|(_, mapping)| mapping.broken_at()) {
            None => Ok(()),
            Some(offset) => Err(self.failed(offset, io::Error::from_raw_os_error(libc::EIO))),
        }
    }

    pub(super) fn shrank(&self) -> Error {
        Error::Shrank {
            path: self.path().into(),
            size: self.size(),
        }
    }

    pub(super) fn failed(&self, offset: u64, cause: io::Error) -> Error {
        Error::Read {
            path: self.path().into(),
            offset,
            cause,
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Source").field(&self.path()).finish()
    }
}

fn open_sized(path: &Path) -> io::Result<(File, u64)> {
    let refuse = |why| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    // Check the type first, since opening a pipe would wait for its writer.
    let kind = path.metadata()?.file_type();
    if kind.is_dir() {
        return refuse("it is a directory; name the files in it");
    } else if !kind.is_file() && !kind.is_block_device() {
        return refuse("it is a pipe, socket or character device; save its data to a file first");
    }
    let mut file = File::open(path)?;
    match file.seek(SeekFrom::End(0)) {
        Ok(size) if size > 0 || file.read_at(&mut [0], 0)? == 0 => Ok((file, size)),
        _ => refuse("it does not tell its size; copy it to an ordinary file first"),
    }
}
