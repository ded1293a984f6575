//! The memory, CPU and I/O limits of cgroups.

use super::Name;

/// A memory cgroup. Its sizes are from the moment when the least memory was left for the page
/// cache.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemoryGroup {
    /// The tightest limit on it or an ancestor; `None` when only the host's memory bounds it.
    pub limit_bytes: Option<u64>,
    /// The cgroup that has that limit.
    pub limited_by: Option<Name>,
    /// That limit is a `memory.high`, which throttles processes that exceed it.
    pub limit_is_high: bool,
    /// Anonymous and shared memory under the limit, or on the host when there is none.
    pub private_bytes: u64,
    /// The part of that in tmpfs and shared memory.
    pub shared_bytes: Option<u64>,
    /// The memory left for the page cache: the limit, or the host's memory, less what cannot be
    /// evicted.
    pub cache_room_bytes: u64,
    /// The kernel's count of refaults (pages reread after eviction), or `None` if it keeps none.
    pub refault_bytes: Option<u64>,
    /// Whether that count includes the cgroups below, as it does under v2.
    pub counts_descendants: bool,
    /// Its own file pages that reclaim took in the window; `None` where that was not measured.
    pub evicted_bytes: Option<u64>,
    /// The part of those that no process is known to have used.
    pub unclaimed_bytes: u64,
}

impl MemoryGroup {
    pub fn absorb(&mut self, later: &Self) {
        let sum =
            |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        let levels = if later.cache_room_bytes <= self.cache_room_bytes {
            later
        } else {
            &*self
        };
        *self = Self {
            refault_bytes: sum(self.refault_bytes, later.refault_bytes),
            evicted_bytes: sum(self.evicted_bytes, later.evicted_bytes),
            unclaimed_bytes: self.unclaimed_bytes + later.unclaimed_bytes,
            ..levels.clone()
        };
    }
}

/// A cgroup with a CPU quota.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CpuGroup {
    pub quota_cpus: f64,
    /// Summed over CPUs, in the window.
    pub throttled_ns: u64,
    pub throttled_periods: u64,
}

impl CpuGroup {
    pub fn absorb(&mut self, later: &Self) {
        self.quota_cpus = later.quota_cpus;
        self.throttled_ns += later.throttled_ns;
        self.throttled_periods += later.throttled_periods;
    }
}

/// One limit of one cgroup on one device.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IoLimit {
    pub cgroup: Name,
    /// The file that sets it and, under v2, its key there: `io.max riops`.
    pub setting: Name,
    /// A key of [`super::Window::disks`].
    pub device: u32,
    pub per_second: u64,
    /// Whether the limit is on bytes rather than on requests.
    pub counts_bytes: bool,
    pub is_for_writes: bool,
    /// The bytes or requests that the cgroup used in `watched_ns`.
    pub used: u64,
    pub watched_ns: u64,
}

impl IoLimit {
    pub fn absorb(&mut self, later: &Self) {
        *self = Self {
            used: self.used + later.used,
            watched_ns: self.watched_ns + later.watched_ns,
            ..later.clone()
        };
    }
}
