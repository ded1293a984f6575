//! Where a report goes: standard output, or a file.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::model::Name;
use crate::observe::host::sudo::Invoker;

/// Opened before the work, so that a bad path costs no measurement. Until the first write an
/// existing file keeps its content, and a new one is removed again if the work fails.
pub struct Output {
    file: Option<(File, PathBuf)>,
    remove: bool,
    begun: bool,
}

impl Output {
    /// `None` and `-` mean standard output.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            return Ok(Self {
                file: None,
                remove: false,
                begun: false,
            });
        };
        let created = File::create_new(path);
        let remove = created.is_ok();
        let file = created
            .or_else(|error| match error.kind() {
                ErrorKind::AlreadyExists => OpenOptions::new().write(true).open(path),
                _ => Err(error),
            })
            .with_context(|| failure(path))?;
        if let Some(user) = Invoker::find().filter(|_| remove) {
            // Some file systems have no owners; the report is still worth writing.
            _ = fchown(&file, Some(user.uid), Some(user.gid));
        }
        Ok(Self {
            file: Some((file, path.to_owned())),
            remove,
            begun: false,
        })
    }

    pub fn is_stdout(&self) -> bool {
        self.file.is_none()
    }

    pub fn identity(&self) -> Option<Identity> {
        identity(&self.file.as_ref()?.0)
    }

    pub fn write(mut self, report: &str) -> Result<()> {
        // An empty report replaces the old one too.
        let written = self
            .begin()
            .and_then(|()| self.write_all(report.as_bytes()));
        match (written.and_then(|()| self.flush()), &self.file) {
            (result, Some(_)) => Ok(result?),
            // The reader has seen enough, as with `| head`.
            (Err(error), _) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            (result, _) => {
                result.context("cannot write the report to standard output; try --output FILE")
            }
        }
    }

    fn begin(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.begun, true) || self.identity().is_none() {
            return Ok(());
        }
        self.on_file(|file| file.set_len(0)).unwrap_or(Ok(()))
    }

    /// `None` for standard output. An error gets the file's name.
    fn on_file<T>(
        &mut self,
        act: impl FnOnce(&mut File) -> io::Result<T>,
    ) -> Option<io::Result<T>> {
        let (file, path) = self.file.as_mut()?;
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", failure(path)));
        Some(act(file).map_err(named))
    }
}

/// For what is written piece by piece. A new file stays once any piece has been flushed.
impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.begin()?;
        let written = self.on_file(|file| file.write(bytes));
        written.unwrap_or_else(|| io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.remove = false;
        if self.is_stdout() {
            io::stdout().flush()
        } else {
            Ok(())
        }
    }
}

/// A regular file's device and inode, which are the same under any of its names.
pub type Identity = (u64, u64);

pub fn identity(file: &File) -> Option<Identity> {
    let regular = file.metadata().ok().filter(|it| it.is_file())?;
    Some((regular.dev(), regular.ino()))
}

pub fn are_distinct(files: impl Iterator<Item = Option<Identity>>) -> bool {
    let mut seen = HashSet::new();
    files.flatten().all(|file| seen.insert(file))
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some((_, path)) = self.file.as_ref().filter(|_| self.remove) {
            _ = fs::remove_file(path);
        }
    }
}

fn failure(path: &Path) -> String {
    let path = Name::from_os(path);
    format!(
        "cannot write {path} (name a file in a directory that exists, is writable and has room)"
    )
}
