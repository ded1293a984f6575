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
struct EvictedCgroup {
    path: Name,
    /// The limiting cgroup and its limit. `None` if no shortage of memory explains the evictions,
    /// as when a tool asked for reclaim.
    limiting_cgroup: Option<(LimitingCgroup, u64)>,
    /// Its limits and its ancestors', as of the last update.
    limits: Vec<MemoryLimit>,
    /// Whether the last update found that none of those limits had been reached again.
    none_reached: bool,
    /// Whether pages have been evicted since the last update.
    has_evictions: bool,
    /// When it was last updated, by the steady clock.
    updated_ns: u64,
}

impl EvictedCgroup {
    /// Determines which limit causes the evictions. It need not be the tightest one, because
    /// sibling cgroups may fill a parent's limit or the host's memory.
    fn update(&mut self, limits: Vec<MemoryLimit>, pressured_host: Option<u64>) {
        let was_reached = |now: &&MemoryLimit| {
            let before = self.limits.iter().find(|it| it.cgroup == now.cgroup);
            now.reached != before.map_or(0, |it| it.reached)
        };
        let reached = limits.iter().find(was_reached);
        if let Some(limit) = reached {
            self.limiting_cgroup = Some((Some(limit.cgroup.clone()), limit.bytes));
        } else if self.none_reached || limits.iter().all(|it| it.reached == 0) {
            // An earlier limit is given up only at the second update without it, because the kernel
            // counts a limit as reached a moment before the evictions.
            self.limiting_cgroup = pressured_host.map(|bytes| (None, bytes));
        }
        (self.none_reached, self.has_evictions) = (reached.is_none(), false);
        self.limits = limits;
    }
}

pub struct Pages {
    pub ring: RingBuf<MapData>,
    root: Root,
    tracker: ReuseTracker,
    evicted_cgroups: HashMap<u64, EvictedCgroup>,
    is_paused: bool,
}

impl Pages {
    pub fn new(root: &Root, ring: RingBuf<MapData>, page_bytes: u64) -> Self {
        Self {
            ring,
            root: root.clone(),
            tracker: ReuseTracker::new(STRIDE * page_bytes),
            evicted_cgroups: HashMap::default(),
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
            let evicted = self.evicted_cgroups.entry(id).or_insert_with(|| {
                let mut evicted = EvictedCgroup {
                    path: cgroups.memory_path(id).unwrap_or_default(),
                    ..EvictedCgroup::default()
                };
                evicted.update(cgroups.memory_limits(id), pressured_host(&self.root));
                evicted
            });
            evicted.has_evictions = true;
        }
        let Some(evicted) = self.evicted_cgroups.get(&id) else {
            return;
        };
        let Some((limiting_cgroup, limit)) = &evicted.limiting_cgroup else {
            return;
        };
        let page = u64::from(record.slot) << 32 | u64::from(record.fingerprint);
        match record.kind {
            page::EVICTED => self
                .tracker
                .evict(limiting_cgroup, *limit, &evicted.path, page),
            page::READ => self.tracker.read(limiting_cgroup, page),
            _ => self.tracker.write(limiting_cgroup, page),
        }
    }

    /// Adds the reuse distances to `window`, whose losses must already be filled in.
    pub fn fill(&mut self, window: &mut Window, cgroups: &mut Cgroups) {
        self.drain(cgroups);
        if window.losses[Loss::MemoryCurve] > 0 {
            self.tracker.forget();
        }
        let now = window.start.after(window.duration_ns).steady_ns;
        window.reuse = self.tracker.take(now);
        let mut host = None;
        self.evicted_cgroups.retain(|id, evicted| {
            if evicted.has_evictions {
                let host = *host.get_or_insert_with(|| pressured_host(&self.root));
                evicted.update(cgroups.memory_limits(*id), host);
                evicted.updated_ns = now;
            }
            now - evicted.updated_ns < REMEMBERED_NS
        });
    }

    pub fn forget(&mut self) {
        self.tracker.forget();
    }
}

/// The host's total memory, if less than a fifth of it is free.
fn pressured_host(root: &Root) -> Option<u64> {
    let memory = root.meminfo();
    (memory.free < memory.total / 5).then_some(memory.total)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit in force after each update, for a pod of 100 bytes in a systemd slice of 300. An
    /// update gives how often each limit has been reached.
    fn limiting_cgroups(updates: &[[u64; 2]], host: Option<u64>) -> Vec<Option<u64>> {
        let mut evicted = EvictedCgroup::default();
        let limit = |cgroup, bytes, reached| MemoryLimit {
            cgroup: Name::new(cgroup),
            bytes,
            reached,
        };
        Vec::from_iter(updates.iter().map(|[pod, slice]| {
            let limits = vec![limit("/slice/pod", 100, *pod), limit("/slice", 300, *slice)];
            evicted.update(limits, host);
            evicted.limiting_cgroup.as_ref().map(|it| it.1)
        }))
    }

    #[test]
    fn evictions_are_due_to_the_limit_being_reached_or_else_a_full_host() {
        let updates = [[5, 0], [5, 0], [9, 0], [9, 4], [9, 4], [9, 4]];
        assert_eq!(
            limiting_cgroups(&updates, Some(1000)),
            [100, 100, 100, 300, 300, 1000].map(Some)
        );
        assert_eq!(limiting_cgroups(&[[0, 0]], Some(1000)), [Some(1000)]);
        assert_eq!(limiting_cgroups(&[[0, 0]], None), [None]);
    }
}
