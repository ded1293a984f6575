//! An allocator for runs of any size that keeps resident memory, gaps included, under a limit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub struct Heap {
    /// Runs that are free but still resident, so that reusing them takes no page fault.
    warm: Runs,
    cold: Runs,
    leased: usize,
    limit: usize,
}

impl Heap {
    pub fn new(span: Range<usize>, limit: usize) -> Self {
        let mut cold = Runs::default();
        cold.add(span);
        Self {
            warm: Runs::default(),
            cold,
            leased: 0,
            limit,
        }
    }

    /// Allocates a run of `len` and returns its start. To stay under the limit it may first
    /// `discard` free runs.
    pub fn take(&mut self, len: usize, mut discard: impl FnMut(Range<usize>)) -> Option<usize> {
        let room = self.limit.checked_sub(self.leased.checked_add(len)?)?;
        let start = self.warm.take(len).or_else(|| self.cold.take(len));
        // Warm and cold runs may lie side by side, and be long enough together.
        let start = start.or_else(|| {
            self.cool(0, &mut discard);
            self.cold.take(len)
        })?;
        self.leased += len;
        self.cool(room, discard);
        Some(start)
    }

    fn cool(&mut self, most_warm: usize, mut discard: impl FnMut(Range<usize>)) {
        while self.warm.total > most_warm
            && let Some(&(len, start)) = self.warm.by_len.first()
        {
            self.warm.remove(start, len);
            discard(start..start + len);
            self.cold.add(start..start + len);
        }
    }

    pub fn leased(&self) -> usize {
        self.leased
    }

    /// Cold runs are included, since a huge page can make part of one resident.
    pub fn free_runs(&self) -> impl Iterator<Item = Range<usize>> {
        let runs = self.warm.by_start.iter().chain(&self.cold.by_start);
        runs.map(|(start, len)| *start..start + len)
    }

    pub fn give(&mut self, run: Range<usize>) {
        self.leased -= run.len();
        self.warm.add(run);
    }
}

/// A set of free runs. Adjacent runs are always merged.
#[derive(Default)]
struct Runs {
    by_start: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
    total: usize,
}

impl Runs {
    /// Allocates from the shortest run that fits.
    fn take(&mut self, len: usize) -> Option<usize> {
        let &(whole, start) = self.by_len.range((len, 0)..).next()?;
        self.remove(start, whole);
        self.insert(start + len..start + whole);
        Some(start)
    }

    fn add(&mut self, mut run: Range<usize>) {
        if let Some(&len) = self.by_start.get(&run.end) {
            self.remove(run.end, len);
            run.end += len;
        }
        if let Some((&start, &len)) = self.by_start.range(..run.start).next_back()
            && start + len == run.start
        {
            self.remove(start, len);
            run.start = start;
        }
        self.insert(run);
    }

    fn insert(&mut self, run: Range<usize>) {
        if !run.is_empty() {
            self.by_start.insert(run.start, run.len());
            self.by_len.insert((run.len(), run.start));
            self.total += run.len();
        }
    }

    fn remove(&mut self, start: usize, len: usize) {
        self.by_start.remove(&start);
        self.by_len.remove(&(len, start));
        self.total -= len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_never_overlap_and_what_is_resident_stays_under_the_limit() {
        const LIMIT: usize = 500;
        let mut heap = Heap::new(0..2 * LIMIT, LIMIT);
        let (mut leased, mut resident) = ([false; 2 * LIMIT], [false; 2 * LIMIT]);
        let (mut runs, mut seed, mut discarded) = (Vec::<Range<usize>>::new(), 1_u64, 0);
        let mut random = |below: usize| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) as usize % below
        };
        for step in 0..20_000 {
            // Alternate between phases of small and of large runs.
            let len = 1 + random([2, 40][step / 1000 % 2]);
            while heap.leased + len > LIMIT {
                assert_eq!(heap.take(len, |_| unreachable!()), None);
                let run = runs.swap_remove(random(runs.len()));
                leased[run.clone()].fill(false);
                heap.give(run);
            }
            let start = heap.take(len, |run| {
                assert!(!leased[run.clone()].contains(&true));
                discarded += run.len();
                resident[run].fill(false);
            });
            let Some(run) = start.map(|start| start..start + len) else {
                assert!(leased.windows(len).all(|it| it.contains(&true)));
                continue;
            };
            assert!(!leased[run.clone()].contains(&true));
            leased[run.clone()].fill(true);
            resident[run.clone()].fill(true);
            runs.push(run);
            assert!(resident.iter().filter(|it| **it).count() <= LIMIT);
        }
        assert!(discarded > 0);
    }
}
