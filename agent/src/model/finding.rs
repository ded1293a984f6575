//! A diagnosis.

use super::ProcessId;
use crate::ledger::keys::keys;

keys! {
    Kind {
        PageCacheThrash = "page_cache_thrash",
        PageCacheContention = "page_cache_contention",
        ColdFileFaults = "cold_file_faults",
        FileFaultStorm = "file_fault_storm",
        AnonFaultStorm = "anon_fault_storm",
        FaultConvoy = "fault_convoy",
        MmapLockContention = "mmap_lock_contention",
        NoisyNeighbour = "noisy_neighbour",
        ReadAmplification = "read_amplification",
        ExecutorStall = "executor_stall",
        DirtyThrottling = "dirty_throttling",
        CpuStarved = "cpu_starved",
        DiskBound = "disk_bound",
    }
}

/// Its texts are safe on a terminal: names in them are escaped.
#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    /// Those that suffer.
    pub processes: Vec<ProcessId>,
    /// The process to blame, where there is one.
    pub culprit: Option<ProcessId>,
    /// Thread time. Findings may describe the same seconds from different sides.
    pub seconds_lost: f64,
    /// What is wrong, in one sentence.
    pub summary: String,
    pub evidence: String,
    pub advice: String,
}
