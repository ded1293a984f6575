//! Finds out whether O_DIRECT on a file really bypasses the page cache.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{AtFlags, StatxFlags};

use super::arena::{Arena, PAGE};

pub const IN_MEMORY: [u32; 2] = [0x0102_1994 /* tmpfs */, 0x8584_58f6 /* ramfs */];

pub enum Direct {
    Granted {
        file: File,
        align: usize,
    },
    /// Holds the sentence for the list of fallbacks.
    Refused(String),
}

impl Direct {
    /// `reopen` must open the same file as `buffered` again, with the flags that it is given.
    pub fn open(
        path: &Path,
        buffered: &File,
        size: u64,
        reopen: impl FnOnce(i32) -> io::Result<File>,
    ) -> Self {
        try_open(buffered, size, reopen).unwrap_or_else(|why| {
            Self::Refused(format!(
                "no direct I/O on {path:?} ({why}): read through the page cache"
            ))
        })
    }
}

fn try_open(
    buffered: &File,
    size: u64,
    reopen: impl FnOnce(i32) -> io::Result<File>,
) -> io::Result<Direct> {
    let refuse = |why| Err(io::Error::other(why));
    // A device's node is on a tmpfs, but its data is not.
    let file_system = rustix::fs::fstatfs(buffered)?.f_type as u32;
    if buffered.metadata()?.is_file() && IN_MEMORY.contains(&file_system) {
        return refuse("its file system lives in memory");
    }
    let file = match reopen(libc::O_DIRECT) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            return refuse("its file system refuses O_DIRECT");
        }
        other => other?,
    };
    let align = match stated_alignment(&file) {
        Some(0) => return refuse("its file system would buffer it all the same"),
        Some(align) if align > PAGE => return refuse("its blocks are larger than 4 KiB"),
        Some(align) => align.max(64),
        None if fills_cache(&file, size) => {
            return refuse("a trial read went into the cache");
        }
        None => PAGE,
    };
    Ok(Direct::Granted { file, align })
}

/// The alignment for direct I/O, which some file systems report since Linux 6.1. Zero means that
/// direct I/O is not supported.
pub fn stated_alignment(file: &File) -> Option<usize> {
    let stat = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok()?;
    let stated = stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0;
    stated.then_some(stat.stx_dio_offset_align.max(stat.stx_dio_mem_align) as usize)
}

/// Reads a page that is not cached, and looks whether it is afterwards. Compressed and journalled
/// data accept O_DIRECT and ignore it. A file that is cached already cannot tell.
fn fills_cache(file: &File, size: u64) -> bool {
    let page = rustix::param::page_size() as u64;
    let mut samples = (1..8).map(|eighth| size / 8 * eighth / page * page);
    let Some(offset) = samples.find(|&offset| is_cached(file, offset) == Some(false)) else {
        return false;
    };
    let read = Arena::single(PAGE, false).map(|mut lease| {
        // btrfs reads through the page cache if the buffer has yet to be faulted in.
        lease.bytes_mut().fill(0);
        file.read_at(lease.bytes_mut(), offset)
    });
    matches!(read, Ok(Ok(_))) && is_cached(file, offset) == Some(true)
}

fn is_cached(file: &File, offset: u64) -> Option<bool> {
    let mut options = memmap2::MmapOptions::new();
    let page = options.offset(offset).len(1).map_raw_read_only(file).ok()?;
    let mut state = 0;
    // SAFETY: one mapped page, and one byte for its answer.
    let status = unsafe { libc::mincore(page.as_mut_ptr().cast(), 1, &mut state) };
    (status == 0).then_some(state & 1 == 1)
}
