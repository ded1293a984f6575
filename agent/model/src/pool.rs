//! Pools: entries of a window that stand for several processes of one group.
//!
//! A group is the processes that share a name and a cgroup. Its pool has the same id in every window,
//! and the pid 0. Members come and go, and move between the pool and entries of their own, so each
//! entry says how many of its members were [counted before](Process::counted_before). A sum of
//! consecutive windows then counts every process once.

use std::collections::BTreeMap;

use super::{Name, Process, ProcessId};

impl Process {
    /// The name of its group. For a kernel thread that lacks the suffix of `kworker/7:2` and the
    /// like, of which a large host has thousands.
    pub fn group_name(&self) -> &[u8] {
        let mut parts = (self.name.bytes()).split(|byte| self.job.is_some() && *byte == b'/');
        parts.next().unwrap_or_default()
    }

    /// The id of its group's pool. Under cgroup v1 a group may span several CPU quotas, which are
    /// kept apart.
    pub fn pool_id(&self) -> ProcessId {
        let [memory, cpu] =
            [&self.cgroup, &self.cpu_cgroup].map(|path| path.as_ref().map_or(&[][..], Name::bytes));
        let kind = [self.job.is_some(), self.watcher].map(u8::from);
        ProcessId::of_parts([self.group_name(), memory, cpu, &kind])
    }

    /// Whether it is the pool of a group.
    pub fn is_pool(&self) -> bool {
        self.pid == 0 && !self.is_remainder()
    }

    pub(super) fn pooled_with(mut self, other: Self) -> Self {
        if self.pid != 0 {
            (self.pid, self.name) = (0, Name::new(self.group_name()));
        }
        self.exited &= other.exited;
        self.counted_before = self.counted_before.saturating_add(other.counted_before);
        self.add_other(&other);
        self
    }

    /// Adds the members of `later`, the same pool's next window, that are new.
    pub(super) fn count_newcomers(&mut self, later: &Self) {
        let all = self.others.saturating_add(later.count());
        self.others = all.saturating_sub(later.counted_before);
    }

    /// Replaces the id of each process that it refers to.
    pub(super) fn redirect(&mut self, home: impl Fn(ProcessId) -> ProcessId) {
        let of_files = self.files.values_mut().map(|it| &mut it.evicted_by);
        let own = [
            &mut self.evicted_by,
            &mut self.shared_evictions,
            &mut self.preempted_by,
        ];
        for amounts in own.into_iter().chain(of_files) {
            for (id, amount) in std::mem::take(amounts) {
                *amounts.entry(home(id)).or_default() += amount;
            }
        }
        for waits in [&mut self.waited, &mut self.waiting] {
            for (mut awaited, waited) in std::mem::take(waits) {
                awaited.holder = awaited.holder.map(&home);
                *waits.entry(awaited).or_default() += &waited;
            }
        }
    }
}

/// Adds an entry of the next window that `sum` lacks, without counting its members a second time.
pub(super) fn insert(sum: &mut BTreeMap<ProcessId, Process>, id: ProcessId, mut new: Process) {
    let counted = std::mem::take(&mut new.counted_before);
    if new.is_pool() {
        new.others = new.others.saturating_sub(counted);
    } else if counted > 0
        && let Some(pool) = sum.get_mut(&new.pool_id())
    {
        pool.others = pool.others.saturating_sub(counted);
    }
    sum.insert(id, new);
}
