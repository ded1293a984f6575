//! Small tools that the workloads share.

use std::ffi::CString;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memmap2::{Advice, Mmap, MmapMut};
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

pub const MIB: usize = 1 << 20;

pub fn page() -> usize {
    rustix::param::page_size()
}

pub fn set_name(name: &[u8]) -> Result<()> {
    Ok(rustix::thread::set_name(&CString::new(name)?)?)
}

/// Moves the calling thread to `cpu`, for good.
pub fn pin(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).with_context(|| format!("cannot move to CPU {cpu}"))
}

/// Computes in user code, with hardly a look at the clock: under emulation that is a system call.
pub fn compute_for(time: Duration) {
    let start = Instant::now();
    let mut random = Random::new(0);
    while start.elapsed() < time {
        for _ in 0..20_000 {
            std::hint::black_box(random.below(7));
        }
    }
}

/// Of the calling thread.
pub fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
}

pub fn open(path: &Path, direct: bool) -> Result<File> {
    let flags = if direct { libc::O_DIRECT } else { 0 };
    let file = File::options().read(true).custom_flags(flags).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Page-aligned memory that takes one fault for each page.
pub fn small_pages(bytes: usize) -> Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes)?;
    // Refused only by a kernel that has no huge pages.
    _ = memory.advise(Advice::NoHugePage);
    Ok(memory)
}

/// Aligned for direct I/O, and already faulted in.
pub fn buffer(bytes: usize) -> Result<MmapMut> {
    let mut buffer = small_pages(bytes)?;
    buffer.fill(0x5a);
    Ok(buffer)
}

/// A whole file, mapped for reading.
pub struct Mapped {
    file: File,
    map: Mmap,
}

impl Mapped {
    pub fn new(path: &Path, advice: Advice) -> Result<Self> {
        let file = open(path, false)?;
        // SAFETY: the bytes are only ever read and thrown away, so a change to the file is harmless.
        let map = unsafe { Mmap::map(&file) }?;
        ensure!(!map.is_empty(), "{} is empty", path.display());
        map.advise(advice)?;
        Ok(Self { file, map })
    }

    pub fn pages(&self) -> usize {
        self.map.len().div_ceil(page())
    }

    pub fn touch(&self, page_index: usize) {
        std::hint::black_box(self.map[page_index * page()]);
    }

    /// Makes every page fault again.
    pub fn unmap_pages(&self) -> Result<()> {
        // SAFETY: the mapping is shared and read-only, so its contents do not change.
        unsafe {
            self.map
                .unchecked_advise(memmap2::UncheckedAdvice::DontNeed)
        }?;
        Ok(())
    }

    /// Makes every page come from the disk again.
    pub fn chill(&self) -> Result<()> {
        self.unmap_pages()?;
        rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed)?;
        Ok(())
    }
}

/// A seeded xorshift generator.
pub struct Random(u64);

impl Random {
    pub fn new(seed: usize) -> Self {
        Self((seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        ((u128::from(self.0) * bound as u128) >> 64) as usize
    }
}
