//! Where a report goes: standard output, or a file.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pagestall_model::Name;
use tempfile::NamedTempFile;

use crate::observe::host::sudo::Invoker;

/// Reports and saved files name other users' processes and files, so only their owner may read them.
const PRIVATE: u32 = 0o600;

/// The destination of a report. Open it before the work, so that a bad path wastes no measurement.
/// An existing file keeps its content until the new content is complete, and a new file is removed
/// if the work fails.
pub struct Output {
    file: Option<(File, PathBuf)>,
    /// The temporary file with an existing file's new content, and the resolved path to move it to.
    replacement: Option<(NamedTempFile, PathBuf)>,
    remove: bool,
    begun: bool,
}

impl Output {
    /// `None` and `-` mean standard output.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let mut output = Self {
            file: None,
            replacement: None,
            remove: false,
            begun: false,
        };
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            return Ok(output);
        };
        let created = File::options()
            .write(true)
            .create_new(true)
            .mode(PRIVATE)
            .open(path);
        output.remove = created.is_ok();
        let file = created
            .or_else(|error| match error.kind() {
                ErrorKind::AlreadyExists => OpenOptions::new().write(true).open(path),
                _ => Err(error),
            })
            .with_context(|| failure(path))?;
        if let Some(user) = Invoker::find().filter(|_| output.remove) {
            // Some file systems have no owners; the report is still worth writing.
            _ = fchown(&file, Some(user.uid), Some(user.gid));
        }
        output.file = Some((file, path.to_owned()));
        Ok(output)
    }

    pub fn is_stdout(&self) -> bool {
        self.file.is_none()
    }

    pub fn write(self, report: &str) -> Result<()> {
        self.write_with(|output| output.write_all(report.as_bytes()))
    }

    pub fn write_with(
        mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let mut buffered = BufWriter::with_capacity(1 << 16, &mut self);
        let written = write(&mut buffered).and_then(|()| buffered.flush());
        // Discard the buffer, since dropping the writer would retry a failed write.
        drop(buffered.into_parts());
        match written {
            Ok(()) => self.finish(),
            Err(error) if !self.is_stdout() => Err(error.into()),
            // The reader closed the pipe on purpose, as `head` does.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => {
                result.context("cannot write the report to standard output; try --output FILE")
            }
        }
    }

    /// Replaces the file's old content with what has been written.
    pub fn finish(mut self) -> Result<()> {
        let replace = |output: &mut Self| {
            // An empty report replaces the old one too.
            output.begin()?;
            let Some((new, path)) = output.replacement.take() else {
                return Ok(());
            };
            new.as_file().sync_data()?;
            // A file with hard links, or one that is a mount point, must be overwritten in place.
            let new = match path.metadata()?.nlink() {
                1 => new.persist(&path).err().map(|error| error.file),
                _ => Some(new),
            };
            let (Some(new), Some((old, _))) = (new, &output.file) else {
                return Ok(());
            };
            set_access(old, &old.metadata()?);
            fs::copy(new.path(), path).map(drop)
        };
        Ok(replace(&mut self).map_err(|error| self.named(error))?)
    }

    fn begin(&mut self) -> io::Result<()> {
        let Some((old, path)) = self.file.as_ref().filter(|_| !self.begun) else {
            return Ok(());
        };
        let metadata = old.metadata()?;
        if metadata.is_file() && metadata.len() == 0 {
            set_access(old, &metadata);
        } else if metadata.is_file() {
            match temporary_next_to(path, &metadata) {
                Ok(replacement) => self.replacement = Some(replacement),
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                    ) =>
                {
                    return Err(error);
                }
                // We may be allowed to write the file but not its folder, so overwrite it in place.
                Err(_) => {
                    old.set_len(0)?;
                    set_access(old, &metadata);
                }
            }
        }
        self.begun = true;
        Ok(())
    }

    fn named(&self, error: io::Error) -> io::Error {
        match &self.file {
            Some((_, path)) => io::Error::new(error.kind(), format!("{}: {error}", failure(path))),
            None => error,
        }
    }
}

/// A new file in the folder of the one at `path`, to take its place.
fn temporary_next_to(path: &Path, old: &fs::Metadata) -> io::Result<(NamedTempFile, PathBuf)> {
    let path = path.canonicalize()?;
    let folder = path.parent().unwrap_or(&path);
    let new = tempfile::Builder::new()
        .prefix("pagestall-")
        .suffix(".part")
        .tempfile_in(folder)?;
    set_access(new.as_file(), old);
    Ok((new, path))
}

/// Gives `file` the owner and permissions of the file that it replaces, which may have been shared
/// with a group on purpose. If that one was open to everyone, as most files are by default, `file`
/// is made private. Errors are ignored, since some file systems have no owners.
fn set_access(file: &File, old: &fs::Metadata) {
    let is_public = old.mode() & 0o007 != 0;
    // Behind sudo is a user who could read root's public file, and must be able to read this one.
    let user = Invoker::find().filter(|_| is_public && old.uid() == 0);
    let (uid, gid) = user.map_or((old.uid(), old.gid()), |it| (it.uid, it.gid));
    _ = fchown(file, Some(uid), Some(gid));
    _ = file.set_permissions(Permissions::from_mode(if is_public {
        PRIVATE
    } else {
        old.mode()
    }));
}

/// For output that is streamed and then ended with [`Output::finish`]. Once any of it has been
/// flushed, a new file is kept even if the work fails.
impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self
            .begin()
            .and_then(|()| match (&mut self.replacement, &mut self.file) {
                (Some((new, _)), _) => new.as_file_mut().write(bytes),
                (_, Some((file, _))) => file.write(bytes),
                _ => io::stdout().write(bytes),
            });
        written.map_err(|error| self.named(error))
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

/// Whether no two of `outputs` and `input` are the same regular file, whatever names they go by.
pub fn are_distinct<'a>(
    outputs: impl Iterator<Item = &'a Output>,
    input: Option<&'a File>,
) -> bool {
    let (to_stdout, to_files): (Vec<_>, Vec<_>) = outputs.partition(|it| it.is_stdout());
    let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
    let stdout = stdout.ok().filter(|_| !to_stdout.is_empty());
    let files = to_files.iter().filter_map(|it| Some(&it.file.as_ref()?.0));
    let all = files
        .chain(input)
        .chain(&stdout)
        .filter_map(|file| file.metadata().ok());
    let mut seen = HashSet::new();
    all.filter(fs::Metadata::is_file)
        .all(|it| seen.insert((it.dev(), it.ino())))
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
        "cannot write {path} (name a file in a directory that exists, is writable and has free space)"
    )
}
