//! Every kind of finding with its rule, and the reasons that make a kind finer.

use super::rule::Rule;
use super::{cache, faults, waits};
use crate::ledger::keys::keys;

macro_rules! kinds {
    ($($variant:ident = $key:literal, $rule:expr;)+) => {
        keys! {
            Kind { $($variant = $key,)+ }
        }

        impl Kind {
            pub(super) const fn rule(self) -> Rule {
                match self { $(Self::$variant => $rule,)+ }
            }
        }
    };
}

// Of two that lose the same time, the earlier says more.
kinds! {
    NoisyNeighbour = "noisy_neighbour", cache::NEIGHBOUR;
    PageCacheThrash = "page_cache_thrash", cache::THRASH;
    PageCacheContention = "page_cache_contention", cache::CONTENTION;
    ExecutorStall = "executor_stall", waits::EXECUTOR;
    ColdFileFaults = "cold_file_faults", faults::COLD;
    ReadAmplification = "read_amplification", faults::AMPLIFICATION;
    FileFaultStorm = "file_fault_storm", faults::FILE_STORM;
    AnonFaultStorm = "anon_fault_storm", faults::ANON_STORM;
    FaultConvoy = "fault_convoy", waits::CONVOY;
    MmapLockContention = "mmap_lock_contention", waits::MMAP_LOCK;
    DirtyThrottling = "dirty_throttling", waits::DIRTY;
    DiskBound = "disk_bound", waits::DISK;
    CpuStarved = "cpu_starved", waits::STARVED;
}

keys! {
    Reason {
        Swap = "swap",
        Quota = "quota",
        Oversubscribed = "oversubscribed",
        Neighbour = "neighbour",
        Remote = "remote",
    }
}
