//! The two ways of telling that an inserted page has been in the cache before.
//!
//! The kernel knows, however long ago the eviction was, and counts such pages for each cgroup on each
//! CPU. A [`Tally`] gives a thread what that count grew by while the thread had the CPU.
//!
//! Some kernels count only recent evictions, or none. So one page in each run of [`STRIDE`] is also
//! watched. Its place in the run is hashed, so that no access pattern lines up with the sample, and
//! it does not depend on the size of the folio that holds it.

use super::mix;

pub const STRIDE: u64 = 64;
/// Slots of the table of fingerprints: with 4 KiB pages, room for 128 GiB of evictions.
pub const SLOTS: u32 = 1 << 19;
/// Runs looked at for one folio, which covers 2 MiB of 4 KiB pages.
pub const MAX_RUNS: u64 = 8;

/// The most pages that a running thread inserts before its refaults are booked.
pub const MOST_UNTALLIED: u64 = 256;

/// Inserts that one thread has made into one file, without leaving the CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Zero when there are none.
    pub pages: u64,
    /// The address of the kernel's count, and its value before the first.
    pub counter: u64,
    pub before: u64,
}

impl Tally {
    /// How many were refaults, given the count `now`. A switch that went unseen lets others add to it.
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
