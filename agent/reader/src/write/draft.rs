//! A file that has no name yet, so that a crash leaves nothing behind.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::leftovers::{self, interim_name};

pub struct Draft {
    pub file: Arc<File>,
    folder: File,
    name: OsString,
    /// A temporary name, used just before the final rename or where the file system has no unnamed
    /// files.
    interim: Option<String>,
}

impl Draft {
    pub fn new(path: &Path) -> io::Result<Self> {
        let old = path.metadata().ok();
        let name = path
            .file_name()
            .filter(|_| old.as_ref().is_none_or(Metadata::is_file));
        let refusal = "it is a folder, pipe or device; name an ordinary file";
        let name = name.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, refusal))?;
        let folder = File::open(Path::new(".").join(path).parent().unwrap_or(path))?;
        // A write does not depend on it.
        let _ = leftovers::sweep(&folder);
        let permissions = old.map(|old| old.permissions().mode() & 0o777);
        let mode = Mode::from_raw_mode(permissions.unwrap_or(0o666));
        let flags = OFlags::WRONLY | OFlags::CLOEXEC;
        let (file, interim) = match fs::openat(&folder, ".", flags | OFlags::TMPFILE, mode) {
            Err(Errno::OPNOTSUPP) => loop {
                let (interim, flags) = (interim_name(), flags | OFlags::CREATE | OFlags::EXCL);
                let file = File::from(fs::openat(&folder, &interim, flags, mode)?);
                leftovers::protect(&file);
                // A sweep may have come before the lock.
                if fs::statat(&folder, &interim, AtFlags::empty()).err() != Some(Errno::NOENT) {
                    break (file, Some(interim));
                }
            },
            unnamed => (unnamed?.into(), None),
        };
        let draft = Self {
            file: Arc::new(file),
            folder,
            name: name.into(),
            interim,
        };
        if permissions.is_some() {
            // Set the mode explicitly, since the umask was applied at creation.
            fs::fchmod(&draft.file, mode)?;
        }
        Ok(draft)
    }

    /// Gives the file its final name, durably.
    pub fn publish(&mut self, replace: bool) -> io::Result<Metadata> {
        let (folder, name) = (&self.folder, &self.name);
        let link_as = |name: &std::ffi::OsStr| {
            let unnamed = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            fs::linkat(CWD, unnamed, folder, name, AtFlags::SYMLINK_FOLLOW)
        };
        match &self.interim {
            Some(interim) if replace => fs::renameat(folder, interim, folder, name)?,
            Some(interim) => fs::linkat(folder, interim, folder, name, AtFlags::empty())?,
            None => match link_as(name) {
                Err(Errno::EXIST) if replace => {
                    let interim = interim_name();
                    leftovers::protect(&self.file);
                    link_as(interim.as_ref())?;
                    fs::renameat(folder, &*self.interim.insert(interim), folder, name)?;
                }
                linked => linked?,
            },
        }
        // The lock would stand in the way of whoever locks the finished file.
        let _ = self.file.unlock();
        // Sync both: the link count is the file's metadata, and the name is the folder's.
        self.file.sync_all()?;
        folder.sync_all()?;
        self.file.metadata()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(interim) = &self.interim {
            let _ = fs::unlinkat(&self.folder, interim, AtFlags::empty());
        }
    }
}
