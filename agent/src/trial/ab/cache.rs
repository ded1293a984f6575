//! Evicts the trial's files, and no others, from the page cache, and measures how much of them is
//! cached.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result};
use pagestall_model::Name;
use rustix::fs::{Access, Advice};

use crate::trial::scan::{Input, Scan};

/// A file counts as cold with less than this share cached, and as warm with less missing.
pub const TOLERANCE: f64 = 0.01;

/// Evicts the files. Returns the share of the wanted bytes that stayed cached, if that is known.
pub fn evict(scan: &Scan) -> Result<Option<f64>> {
    let mut left = None;
    // Pages that are being read ahead or written back cannot be dropped yet.
    for pause in [0, 10, 50, 200, 1000] {
        std::thread::sleep(Duration::from_millis(pause));
        for input in &scan.inputs {
            with_file(input, |file| {
                if pause > 0 {
                    // A read-only file system refuses, and has nothing to write.
                    _ = file.sync_data();
                }
                Ok(rustix::fs::fadvise(file, 0, None, Advice::DontNeed)?)
            })?;
        }
        left = cached_share(scan)?;
        if left.is_none_or(|share| share < TOLERANCE) {
            break;
        }
    }
    Ok(left)
}

/// The share of the wanted bytes that is cached. It is `None` for another user's file that we
/// cannot write, because `mincore` does not report on those.
pub fn cached_share(scan: &Scan) -> Result<Option<f64>> {
    let page = rustix::param::page_size() as u64;
    let (mut cached, mut wanted) = (0, 0);
    for input in &scan.inputs {
        let Some(pages) = with_file(input, |file| residency(file, input))? else {
            return Ok(None);
        };
        for request in input.requests() {
            for range in request.ranges().filter(|range| !range.is_empty()) {
                let pages =
                    &pages[(range.start / page) as usize..range.end.div_ceil(page) as usize];
                wanted += pages.len();
                cached += pages.iter().filter(|state| *state & 1 == 1).count();
            }
        }
    }
    Ok(Some(cached as f64 / wanted.max(1) as f64))
}

fn residency(file: &File, input: &Input) -> io::Result<Option<Vec<u8>>> {
    let (user, path) = (rustix::process::geteuid(), &input.file.path);
    let ours = user.is_root() || file.metadata()?.uid() == user.as_raw();
    if !ours && rustix::fs::access(path, Access::WRITE_OK).is_err() {
        return Ok(None);
    }
    let len = input.file.size as usize;
    let map = memmap2::MmapOptions::new()
        .len(len)
        .map_raw_read_only(file)?;
    let mut pages = vec![0; len.div_ceil(rustix::param::page_size())];
    // SAFETY: `map` has `len` bytes, and `pages` has a byte for each of its pages.
    match unsafe { libc::mincore(map.as_mut_ptr().cast(), len, pages.as_mut_ptr()) } {
        0 => Ok(Some(pages)),
        _ => Err(io::Error::last_os_error()),
    }
}

fn with_file<T>(input: &Input, action: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
    let path = &input.file.path;
    let result = File::open(path).and_then(|file| action(&file));
    result.with_context(|| {
        format!(
            "cannot set or check how much of {} is in the page cache",
            Name::from_os(path)
        )
    })
}
