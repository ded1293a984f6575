//! The limits that a process lives under.

use super::Name;

/// A memory cgroup. Levels are those of the moment in the window when cache had the least room.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemoryGroup {
    /// The tightest limit on it or an ancestor; `None` when only the host's memory bounds it.
    pub limit_bytes: Option<u64>,
    /// The cgroup that has that limit.
    pub limited_by: Option<Name>,
    /// That limit is a `memory.high`, which slows those who pass it.
    pub limit_is_high: bool,
    /// Anonymous and shared memory under the limit, or on the host when there is none.
    pub private_bytes: u64,
    /// The part of that in tmpfs and shared memory.
    pub shared_bytes: Option<u64>,
    /// The limit, or the host's memory, less all that cannot be dropped to make room.
    pub cache_room_bytes: u64,
    /// File pages read again in the window, by the kernel's count; `None` where it has none.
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
    /// Or else requests.
    pub counts_bytes: bool,
    pub is_for_writes: bool,
    /// How many the cgroup used, and in what time.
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
