//! Tracks the reuse distances of watched pages, from eviction to refault, under the memory limit
//! that caused the eviction.

use aya::maps::{MapData, RingBuf};
use foldhash::HashMap;
use pagestall_ledger::records::{PAGE_RING_BYTES, PageRecord, page};
use pagestall_ledger::refault::STRIDE;
use pagestall_model::{LimitingCgroup, Loss, Name, REMEMBERED_NS, ReuseTracker, Window};

use super::cgroups::Cgroups;
use super::sys;
use crate::observe::host::Root;
use crate::observe::host::cgroup::MemoryLimit;

/// A cgroup that has had evictions.
#[derive(Default)]
struct Loser {
    path: Name,
    /// The limiting cgroup and its limit. `None` if no shortage of memory explains the evictions,
    /// as when a tool asked for reclaim.
    limiting_cgroup: Option<(LimitingCgroup, u64)>,
    /// Its limits and its ancestors', as of the last update.
    limits: Vec<MemoryLimit>,
    /// Whether the last update found that none of those limits had been reached again.
    is_doubted: bool,
    /// Whether pages have been evicted since the last update.
    has_lost: bool,
    /// When it was last updated, by the steady clock.
    looked_ns: u64,
}

impl Loser {
    /// Determines which limit causes the evictions. It need not be the tightest one, because
    /// sibling cgroups may fill a parent's limit or the host's memory.
    fn look(&mut self, limits: Vec<MemoryLimit>, short_host: Option<u64>) {
        let was_reached = |now: &&MemoryLimit| {
            let before = self.limits.iter().find(|it| it.cgroup == now.cgroup);
            now.reached != before.map_or(0, |it| it.reached)
        };
        let reached = limits.iter().find(was_reached);
        if let Some(limit) = reached {
            self.limiting_cgroup = Some((Some(limit.cgroup.clone()), limit.bytes));
        } else if self.is_doubted || limits.iter().all(|it| it.reached == 0) {
            // An earlier limit is given up only at the second update without it, because the kernel
            // counts a limit as reached a moment before the evictions.
            self.limiting_cgroup = short_host.map(|bytes| (None, bytes));
        }
        (self.is_doubted, self.has_lost) = (reached.is_none(), false);
        self.limits = limits;
    }
}

pub struct Pages {
    pub ring: RingBuf<MapData>,
    root: Root,
    tracker: ReuseTracker,
    losers: HashMap<u64, Loser>,
    is_paused: bool,
}

impl Pages {
    pub fn new(root: &Root, ring: RingBuf<MapData>, page_bytes: u64) -> Self {
        Self {
            ring,
            root: root.clone(),
            tracker: ReuseTracker::new(STRIDE * page_bytes),
            losers: HashMap::default(),
            is_paused: false,
        }
    }

    /// Handles up to a ring's worth.
    pub fn drain(&mut self, cgroups: &mut Cgroups) {
        for _ in 0..PAGE_RING_BYTES as usize / size_of::<PageRecord>() {
            let Some(record) = self.ring.next().map(|it| sys::from_prefix(&it)) else {
                break;
            };
            if !self.is_paused {
                self.add(&record, cgroups);
            }
        }
    }

    /// Pauses or resumes tracking. A miss ratio curve needs every insert and eviction, so none is
    /// made while the hooks are duty-cycled.
    pub fn pause(&mut self, is_paused: bool, cgroups: &mut Cgroups) {
        self.drain(cgroups);
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            self.forget();
        }
    }

    fn add(&mut self, record: &PageRecord, cgroups: &mut Cgroups) {
        let id = record.cgroup;
        if record.kind == page::EVICTED {
            let loser = self.losers.entry(id).or_insert_with(|| {
                let mut loser = Loser {
                    path: cgroups.memory_path(id).unwrap_or_default(),
                    ..Loser::default()
                };
                loser.look(cgroups.memory_limits(id), short_host(&self.root));
                loser
            });
            loser.has_lost = true;
        }
        let Some(loser) = self.losers.get(&id) else {
            return;
        };
        let Some((limiting_cgroup, limit)) = &loser.limiting_cgroup else {
            return;
        };
        let page = u64::from(record.slot) << 32 | u64::from(record.fingerprint);
        match record.kind {
            page::EVICTED => self
                .tracker
                .evict(limiting_cgroup, *limit, &loser.path, page),
            page::READ => self.tracker.read(limiting_cgroup, page),
            _ => self.tracker.write(limiting_cgroup, page),
        }
    }

    /// Adds the reuse distances to `window`, whose losses must already be filled in.
    pub fn book(&mut self, window: &mut Window, cgroups: &mut Cgroups) {
        self.drain(cgroups);
        if window.losses[Loss::MemoryCurve] > 0 {
            self.tracker.forget();
        }
        let now = window.start.after(window.duration_ns).steady_ns;
        window.reuse = self.tracker.take(now);
        let mut host = None;
        self.losers.retain(|id, loser| {
            if loser.has_lost {
                let host = *host.get_or_insert_with(|| short_host(&self.root));
                loser.look(cgroups.memory_limits(*id), host);
                loser.looked_ns = now;
            }
            now - loser.looked_ns < REMEMBERED_NS
        });
    }

    pub fn forget(&mut self) {
        self.tracker.forget();
    }
}

/// The host's total memory, if less than a fifth of it is free.
fn short_host(root: &Root) -> Option<u64> {
    let memory = root.meminfo();
    (memory.free < memory.total / 5).then_some(memory.total)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit in force after each update, for a pod of 100 bytes in a systemd slice of 300. An
    /// update gives how often each limit has been reached.
    fn limiting_cgroups(looks: &[[u64; 2]], host: Option<u64>) -> Vec<Option<u64>> {
        let mut loser = Loser::default();
        let limit = |cgroup, bytes, reached| MemoryLimit {
            cgroup: Name::new(cgroup),
            bytes,
            reached,
        };
        Vec::from_iter(looks.iter().map(|[pod, slice]| {
            let limits = vec![limit("/slice/pod", 100, *pod), limit("/slice", 300, *slice)];
            loser.look(limits, host);
            loser.limiting_cgroup.as_ref().map(|it| it.1)
        }))
    }

    #[test]
    fn the_limit_that_is_being_reached_presses_and_else_a_full_host() {
        let looks = [[5, 0], [5, 0], [9, 0], [9, 4], [9, 4], [9, 4]];
        assert_eq!(
            limiting_cgroups(&looks, Some(1000)),
            [100, 100, 100, 300, 300, 1000].map(Some)
        );
        assert_eq!(limiting_cgroups(&[[0, 0]], Some(1000)), [Some(1000)]);
        assert_eq!(limiting_cgroups(&[[0, 0]], None), [None]);
    }
}
