//! The two ways of detecting refaults (pages reread after eviction).
//!
//! The kernel counts refaults for each cgroup on each CPU. A [`Tally`] charges a thread with the
//! growth of that count while the thread was on the CPU.
//!
//! Some kernels count only recent evictions, or none. So one page in each run of [`STRIDE`] pages
//! is also *watched*: its fingerprint is stored when it is evicted, and looked up when it is
//! inserted. A hash chooses the page within the run, so that no access pattern lines up with the
//! sample. The choice does not depend on the size of the folio that holds the page.

use super::mix;

pub const STRIDE: u64 = 64;
/// The slots in the table of fingerprints. With 4 KiB pages, they cover 128 GiB of evictions.
pub const SLOTS: u32 = 1 << 19;
/// The most runs that are examined in one folio. With 4 KiB pages, they cover 2 MiB.
pub const MAX_RUNS: u64 = 8;

/// The most pages that a running thread inserts before its refaults are recorded.
pub const MAX_TALLY_PAGES: u64 = 256;

/// Inserts that one thread has made into one file, without leaving the CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Zero when there are none.
    pub pages: u64,
    /// The address of the kernel's refault counter.
    pub counter: u64,
    /// The counter's value before the first insert.
    pub before: u64,
}

impl Tally {
    /// Returns how many of the pages were refaults, given the counter's value `now`. The result is
    /// capped, because other threads add to the counter if a switch was missed.
    #[inline(always)]
    pub fn close(&mut self, now: u64) -> u64 {
        now.wrapping_sub(self.before)
            .min(core::mem::take(&mut self.pages))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watched {
    pub slot: u32,
    /// Never zero, which marks an empty slot.
    pub fingerprint: u32,
}

/// The watched page in the `nth` run of the folio at `index`, if the folio holds it.
#[inline(always)]
pub fn watched(file: u64, index: u64, pages: u64, nth: u64) -> Option<Watched> {
    let run = index / STRIDE + nth;
    let hash = mix(file, run);
    let page = run * STRIDE + hash % STRIDE;
    (page.wrapping_sub(index) < pages).then_some(Watched {
        slot: (hash >> 8) as u32 % SLOTS,
        fingerprint: (hash >> 32) as u32 | 1,
    })
}

/// The index of the first watched page that is not before `index`.
#[inline(always)]
pub fn next_watched(file: u64, index: u64) -> u64 {
    let in_run = |run: u64| run * STRIDE + mix(file, run) % STRIDE;
    match in_run(index / STRIDE) {
        page if page >= index => page,
        _ => in_run(index / STRIDE + 1),
    }
}

/// How many runs to look at in a folio of `pages`, and how many pages each hit stands for.
#[inline(always)]
pub fn runs_and_weight(pages: u64) -> (u64, u64) {
    (
        pages.div_ceil(STRIDE).min(MAX_RUNS),
        (pages / MAX_RUNS).max(STRIDE),
    )
}
