//! The two ways of detecting refaults (pages reread after eviction).
//!
//! The kernel leaves a *shadow entry* in place of an evicted page, and counts refaults for each
//! cgroup on each CPU. A [`Tally`] charges a thread with the growth of that count while the thread
//! was on the CPU.
//!
//! That count misses a page whose shadow entry has been reclaimed, and under MGLRU one that returns
//! on another NUMA node or to another cgroup. Some kernels keep no count. So one page in each run of
//! [`STRIDE`] pages is also *watched*: its fingerprint is stored when it is evicted, and looked up
//! when it is inserted. A hash chooses the page within the run, so that no access pattern lines up
//! with the sample. The choice does not depend on the size of the folio that holds the page.
//!
//! A watched page that returns gets a tally to itself, which shows whether the kernel reported it.
//! Only if it did not does the sample add anything, so a complete count stays exact.

use core::mem::take;

use super::mix;

pub const STRIDE: u64 = 64;
/// The slots in the table of fingerprints. With 4 KiB pages, they cover 128 GiB of evictions.
pub const SLOTS: u32 = 1 << 19;
/// The most runs that are examined in one folio. With 4 KiB pages, they cover 2 MiB.
pub const MAX_RUNS: u64 = 8;

/// The most pages that a running thread inserts before its refaults are recorded.
const MAX_TALLY_PAGES: u32 = 256;

/// Inserts that one thread has made into one file, without leaving the CPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Zero when there are none.
    pub pages: u32,
    /// How many of them the function probe has reported as refaults.
    pub probed: u16,
    /// If the only insert held watched pages that have returned, how many pages those stand for.
    pub returned: u16,
    /// The address of the kernel's refault counter.
    pub counter: u64,
    /// The counter's value before the first insert.
    pub before: u64,
}

impl Tally {
    /// Whether it must be closed before another insert is added.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.pages >= MAX_TALLY_PAGES || self.returned != 0
    }

    /// Given the counter's value `now`, returns the refaults that the kernel reported and those that
    /// only the sample shows, in pages. The counter's growth is capped, because other threads add to
    /// it if a switch was missed.
    #[inline(always)]
    pub fn close(&mut self, now: u64) -> (u64, u64) {
        let counted = now
            .wrapping_sub(self.before)
            .min(take(&mut self.pages).into());
        let reported = counted.max(take(&mut self.probed).into());
        let returned = take(&mut self.returned).into();
        (reported, if reported == 0 { returned } else { 0 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watched {
    pub slot: u32,
    /// Always odd. A slot holds it while the page is evicted, and without its lowest bit once the
    /// page has returned. An empty slot is zero.
    pub fingerprint: u32,
}

impl Watched {
    /// Notes that the page is being read in, and returns whether it had been evicted. While the hooks
    /// are duty-cycled most evictions are missed, so any earlier eviction of the page counts.
    #[inline(always)]
    pub fn note_read(self, slot: &mut u32, is_duty_cycled: bool) -> bool {
        let has_returned = *slot | u32::from(is_duty_cycled) == self.fingerprint;
        if has_returned {
            *slot = self.fingerprint & !1;
        }
        has_returned
    }

    /// Notes that the page is being written, which is no refault.
    #[inline(always)]
    pub fn note_write(self, slot: &mut u32) {
        if *slot | 1 == self.fingerprint {
            *slot = 0;
        }
    }
}

/// The watched page in the run that holds the page at `index`, and its own index.
#[inline(always)]
pub fn of_run(file: u64, index: u64) -> (u64, Watched) {
    let run = index / STRIDE;
    let hash = mix(file, run);
    let page = Watched {
        slot: (hash >> 8) as u32 % SLOTS,
        fingerprint: (hash >> 32) as u32 | 1,
    };
    (run * STRIDE + hash % STRIDE, page)
}

/// The watched page in the `nth` run of the folio at `index`, if the folio holds it.
#[inline(always)]
pub fn watched(file: u64, index: u64, pages: u64, nth: u64) -> Option<Watched> {
    let (at, page) = of_run(file, index + nth * STRIDE);
    (at.wrapping_sub(index) < pages).then_some(page)
}

/// The index of the first watched page that is not before `index`.
#[inline(always)]
pub fn next_watched(file: u64, index: u64) -> u64 {
    match of_run(file, index).0 {
        page if page >= index => page,
        _ => of_run(file, index + STRIDE).0,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_adds_only_what_neither_the_counter_nor_the_probe_reported() {
        let closed = |probed, returned, growth: u64| {
            let mut tally = Tally {
                pages: 4,
                probed,
                returned,
                counter: 0,
                before: 100,
            };
            let refaults = tally.close(100 + growth);
            assert_eq!(tally.close(200), (0, 0));
            refaults
        };
        assert_eq!(closed(0, 64, 4), (4, 0));
        assert_eq!(closed(4, 64, 0), (4, 0));
        assert_eq!(closed(4, 0, 3), (4, 0));
        assert_eq!(closed(0, 64, 0), (0, 64));
        assert_eq!(closed(0, 0, 0), (0, 0));
    }

    #[test]
    fn a_page_returns_once_for_each_eviction_unless_evictions_are_being_missed() {
        let page = watched(7, 0, STRIDE, 0).unwrap();
        assert!(!page.note_read(&mut 0, true), "never evicted");
        let mut slot = page.fingerprint;
        assert_eq!(
            [false, false, true].map(|it| page.note_read(&mut slot, it)),
            [true, false, true]
        );
        page.note_write(&mut slot);
        assert!(!page.note_read(&mut slot, true));
    }
}
