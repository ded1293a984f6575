//! Reuse distances: the reads into a full page cache, grouped by the memory limit that would have
//! avoided them. The miss ratio curve is drawn from these.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use super::absent::Absent;
use super::{Name, SECOND_NS};

/// The most pages in one list, and in all lists together.
const MOST_PAGES: (usize, usize) = (1 << 16, 1 << 18);
const MOST_LISTS: usize = 128;
/// A page that is deeper than this multiple of the limit may be forgotten.
const HORIZON: u64 = 32;
/// After this long without an eviction, a cache no longer counts as full.
const FULL_NS: u64 = 10 * SECOND_NS;
/// After this long without an eviction, a cache's list of evicted pages is dropped.
pub const REMEMBERED_NS: u64 = 600 * SECOND_NS;

/// The cgroup whose limit causes the evictions, or `None` for the host's memory.
pub type LimitingCgroup = Option<Name>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reads {
    /// The number of sampled pages behind these figures.
    pub samples: u64,
    /// Bytes read of pages that were not seen to be evicted.
    pub unseen_bytes: u64,
    /// The other bytes read, by the smallest limit that would have kept them cached.
    pub by_limit: BTreeMap<u64, u64>,
}

impl AddAssign<&Self> for Reads {
    fn add_assign(&mut self, other: &Self) {
        self.samples += other.samples;
        self.unseen_bytes += other.unseen_bytes;
        for (limit, bytes) in &other.by_limit {
            *self.by_limit.entry(*limit).or_default() += bytes;
        }
    }
}

/// The reuse distances under one [`LimitingCgroup`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReuseDistances {
    pub limit_bytes: u64,
    /// Bytes by the cgroup that lost them.
    pub evicted: BTreeMap<Name, u64>,
    /// The reads, by roughly how many bytes had been seen evicted before them. Early reads find few
    /// of their pages on the list, so only the later half is kept.
    pub by_history: BTreeMap<u64, Reads>,
}

/// Whether two limits are close enough to share a curve.
fn are_alike(a: u64, b: u64) -> bool {
    a.abs_diff(b) <= a.min(b) / 10
}

/// The place value of the lowest of the `bits` most significant bits of `number`.
fn unit(number: u64, bits: u32) -> u64 {
    1 << (u64::BITS - number.leading_zeros()).saturating_sub(bits)
}

fn rough(history: u64) -> u64 {
    history - history % unit(history, 4)
}

impl ReuseDistances {
    pub fn absorb(&mut self, later: &Self) {
        if !are_alike(self.limit_bytes, later.limit_bytes) {
            *self = Self::default();
        }
        self.limit_bytes = later.limit_bytes;
        for (cgroup, bytes) in &later.evicted {
            *self.evicted.entry(cgroup.clone()).or_default() += bytes;
        }
        for (history, reads) in &later.by_history {
            *self.by_history.entry(*history).or_default() += reads;
        }
        self.drop_early_reads();
    }

    fn drop_early_reads(&mut self) {
        let longest = self.by_history.keys().next_back().unwrap_or(&0);
        self.by_history = self.by_history.split_off(&(longest / 2));
    }

    pub fn reads(&self) -> Reads {
        let mut sum = Reads::default();
        self.by_history.values().for_each(|reads| sum += reads);
        sum
    }
}

#[derive(Default)]
struct List {
    absent: Absent,
    /// The limit when the list was started.
    limit_bytes: u64,
    history_bytes: u64,
    /// On the monotonic clock.
    last_eviction_ns: u64,
    /// The figures of the current window.
    window: ReuseDistances,
}

/// Makes each window's [`ReuseDistances`] from the sampled pages as they come and go.
pub struct ReuseTracker {
    /// The bytes that each sampled page stands for.
    page_bytes: u64,
    lists: BTreeMap<LimitingCgroup, List>,
}

impl ReuseTracker {
    pub fn new(page_bytes: u64) -> Self {
        Self {
            page_bytes,
            lists: BTreeMap::new(),
        }
    }

    pub fn evict(
        &mut self,
        limiting_cgroup: &LimitingCgroup,
        limit_bytes: u64,
        cgroup: &Name,
        page: u64,
    ) {
        let count = self.lists.len();
        if count >= MOST_LISTS && !self.lists.contains_key(limiting_cgroup) {
            return;
        }
        let list = self.lists.entry(limiting_cgroup.clone()).or_default();
        if !are_alike(list.limit_bytes, limit_bytes) {
            *list = List {
                limit_bytes,
                ..List::default()
            };
        }
        list.history_bytes += self.page_bytes;
        list.window.limit_bytes = limit_bytes;
        *list.window.evicted.entry(cgroup.clone()).or_default() += self.page_bytes;
        if list.absent.samples(page) {
            list.absent.push(page);
            let most = MOST_PAGES.0.min(MOST_PAGES.1 / count.max(1));
            (list.absent).tidy(most, limit_bytes / self.page_bytes * HORIZON);
        }
    }

    pub fn read(&mut self, limiting_cgroup: &LimitingCgroup, page: u64) {
        let list = self.lists.get_mut(limiting_cgroup);
        let Some(list) = list.filter(|it| it.absent.samples(page)) else {
            return;
        };
        let (window, bytes) = (&mut list.window, list.absent.weight() * self.page_bytes);
        let reads = (window.by_history.entry(rough(list.history_bytes))).or_default();
        reads.samples += 1;
        let Some(depth) = list.absent.remove(page) else {
            reads.unseen_bytes += bytes;
            return;
        };
        let limit = window.limit_bytes + depth * self.page_bytes;
        // Round up, so that the curve never predicts a gain at too small a limit.
        let limit = limit.next_multiple_of(unit(limit, 7));
        *reads.by_limit.entry(limit).or_default() += bytes;
    }

    pub fn write(&mut self, limiting_cgroup: &LimitingCgroup, page: u64) {
        if let Some(list) = self.lists.get_mut(limiting_cgroup) {
            list.absent.remove(page);
        }
    }

    /// Starts afresh. Call it when an eviction or an insertion was missed.
    pub fn forget(&mut self) {
        self.lists.clear();
    }

    /// Ends the window at `now`.
    pub fn take(&mut self, now: u64) -> BTreeMap<LimitingCgroup, ReuseDistances> {
        let mut all = BTreeMap::new();
        self.lists.retain(|limiting_cgroup, list| {
            let next = ReuseDistances {
                limit_bytes: list.window.limit_bytes,
                ..ReuseDistances::default()
            };
            let mut window = std::mem::replace(&mut list.window, next);
            if !window.evicted.is_empty() {
                list.last_eviction_ns = now;
            }
            let quiet = now - list.last_eviction_ns;
            if quiet < FULL_NS && window != list.window {
                window.drop_early_reads();
                all.insert(limiting_cgroup.clone(), window);
            }
            quiet < REMEMBERED_NS
        });
        all
    }
}
