//! Where a report goes: standard output, or a file.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::model::Name;
use crate::observe::host::sudo::Invoker;

/// Opened before the work, so that a bad path costs no measurement. Until [`Self::write`] an
/// existing file keeps its content, and a new one is removed again if the work fails.
pub struct Output {
    file: Option<(File, PathBuf)>,
    remove: bool,
}

impl Output {
    /// `None` and `-` mean standard output.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            return Ok(Self {
                file: None,
                remove: false,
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
        })
    }

    pub fn is_stdout(&self) -> bool {
        self.file.is_none()
    }

    pub fn write(mut self, report: &str) -> Result<()> {
        if let Some((file, path)) = &mut self.file {
            let replace = |file: &mut File| {
                if file.metadata()?.is_file() {
                    file.set_len(0)?;
                }
                file.write_all(report.as_bytes())
            };
            replace(file).with_context(|| failure(path))?;
            self.remove = false;
            return Ok(());
        }
        let mut stdout = io::stdout().lock();
        match stdout
            .write_all(report.as_bytes())
            .and_then(|()| stdout.flush())
        {
            // The reader has seen enough, as with `| head`.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => {
                result.context("cannot write the report to standard output; try --output FILE")
            }
        }
    }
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
