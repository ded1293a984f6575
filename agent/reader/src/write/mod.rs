//! Appending with O_DIRECT, to a file that takes its name only when it is whole.

mod draft;
mod helpers;
mod leftovers;
mod space;

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use draft::Draft;
use helpers::Helpers;
use rustix::fs::{Advice, OFlags};
use space::Space;

use crate::arena::{Arena, Lease, PAGE};
use crate::{Error, Result, direct};

const BUFFER: usize = 2 << 20;

/// Writes a new file from start to end, bypassing the page cache. It leaves no dirty pages, so
/// there is no writeback to wait for and no other data is evicted.
///
/// Until [`finish`](Self::finish) returns, the path holds either what it held before or the whole
/// new file, even after an error, a full disk, `kill -9` or a loss of power. A writer uses at most
/// 10 MiB, and three threads that write while the caller continues.
///
/// For speed it reserves disk space ahead, at most a hundredth of what is free. It gives that back
/// after a second's pause, or as soon as another writer of this process needs it.
///
/// ```no_run
/// use std::io::Write;
///
/// let mut writer = pagestall_reader::Writer::create("segment-7")?;
/// writer.write_all(b"any amount, in pieces of any size")?;
/// writer.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Writer {
    path: PathBuf,
    helpers: Helpers,
    draft: Draft,
    space: Arc<Space>,
    buffer: Lease,
    filled: usize,
    /// The file offset of the buffer's first byte.
    offset: u64,
    /// After one failure the file has a gap, so all that follows fails too.
    failure: Option<io::ErrorKind>,
    fallbacks: Vec<String>,
}

impl Writer {
    /// Starts the file that will be at `path`. It inherits the permissions of a file that it
    /// replaces. A symbolic link is itself replaced.
    ///
    /// It also removes the temporary files that crashed writers have left in that folder.
    ///
    /// # Errors
    ///
    /// If the folder cannot be written to, or `path` is there and is no ordinary file.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let draft = Draft::new(path).map_err(failed(path))?;
        let refusal = go_direct(&draft).err();
        let sentence =
            |why| format!("no direct I/O on {path:?} ({why}): written through the page cache");
        Ok(Self {
            path: path.into(),
            helpers: Helpers::default(),
            // Only direct writes gain by reserving.
            space: Space::new(draft.file.clone(), refusal.is_none()),
            draft,
            // Start with small pages, since many files are small.
            buffer: Arena::single(BUFFER, false)?,
            filled: 0,
            offset: 0,
            failure: None,
            fallbacks: Vec::from_iter(refusal.map(sentence)),
        })
    }

    /// Adds `bytes` at the end. An error may be that of an earlier call's bytes.
    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.check()?;
        while !bytes.is_empty() {
            let (now, rest) = bytes.split_at(bytes.len().min(BUFFER - self.filled));
            self.buffer.bytes_mut()[self.filled..][..now.len()].copy_from_slice(now);
            (self.filled, bytes) = (self.filled + now.len(), rest);
            if self.filled == BUFFER {
                let sent = self.send();
                self.failure = sent.as_ref().err().map(io::Error::kind);
                sent.map_err(failed(&self.path))?;
            }
        }
        Ok(())
    }

    /// Makes the file durable, and then puts it in place, over any that is there.
    pub fn finish(self) -> Result<Metadata> {
        self.end(true)
    }

    /// Like [`finish`](Self::finish), but fails with [`io::ErrorKind::AlreadyExists`] if the path
    /// is taken.
    pub fn finish_new(self) -> Result<Metadata> {
        self.end(false)
    }

    /// As [`Reader::fallbacks`](crate::Reader::fallbacks).
    pub fn fallbacks(&self) -> Vec<String> {
        self.fallbacks.clone()
    }

    fn check(&self) -> Result<()> {
        let earlier = |kind| failed(&self.path)(io::Error::new(kind, "an earlier write failed"));
        self.failure.map(earlier).map_or(Ok(()), Err)
    }

    fn send(&mut self) -> io::Result<()> {
        self.space.claim_and_reserve(self.offset, BUFFER as u64);
        self.helpers
            .swap(&self.space, &mut self.buffer, self.offset)?;
        (self.offset, self.filled) = (self.offset + BUFFER as u64, 0);
        Ok(())
    }

    fn end(mut self, replace: bool) -> Result<Metadata> {
        self.check()?;
        let placed = self
            .write_the_rest()
            .and_then(|()| self.draft.publish(replace));
        placed.map_err(failed(&self.path))
    }

    fn write_the_rest(&mut self) -> io::Result<()> {
        let file = &self.draft.file;
        let tail = &mut self.buffer.bytes_mut()[..self.filled.next_multiple_of(PAGE)];
        tail[self.filled..].fill(0);
        self.space.claim(self.offset + tail.len() as u64);
        self.space.write(tail, self.offset)?;
        self.helpers.wait()?;
        self.space.cut(self.offset + self.filled as u64)?;
        file.sync_all()?;
        // Truncating the padding went through the page cache, so drop that page.
        let _ = rustix::fs::fadvise(file, 0, None, Advice::DontNeed);
        Ok(())
    }
}

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes)
            .map_err(|error| io::Error::new(self.failure.unwrap_or(io::ErrorKind::Other), error))?;
        Ok(bytes.len())
    }

    /// Does nothing: the file is seen only after [`Writer::finish`].
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    let path = path.to_owned();
    |cause| Error::Write { path, cause }
}

fn go_direct(Draft { file, .. }: &Draft) -> std::result::Result<(), &'static str> {
    let file_system = rustix::fs::fstatfs(file).map(|it| it.f_type as u32);
    match direct::stated_alignment(file) {
        _ if file_system.is_ok_and(|it| direct::IN_MEMORY.contains(&it)) => {
            Err("its file system lives in memory")
        }
        Some(0) => Err("its file system would buffer it all the same"),
        Some(align) if align > PAGE => Err("its blocks are larger than 4 KiB"),
        _ => rustix::fs::fcntl_setfl(file, OFlags::DIRECT)
            .map_err(|_| "its file system refuses O_DIRECT"),
    }
}
