//! The kinds of finding, and the reasons that subdivide them. Their keys are released names.

use pagestall_ledger::keys;

use super::rule::Rule;
use super::{cache, cpu, faults, locks, stalls, storage, waits};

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
    MemoryThrottled = "memory_throttled", stalls::MEMORY_HIGH;
    PageCacheThrash = "page_cache_thrash", cache::THRASH;
    PageCacheContention = "page_cache_contention", cache::CONTENTION;
    ExecutorStall = "executor_stall", waits::EXECUTOR;
    WriteStall = "write_stall", stalls::WRITES;
    BlockedOutput = "blocked_output", stalls::OUTPUT;
    ReadAmplification = "read_amplification", faults::AMPLIFICATION;
    DiskBound = "disk_bound", storage::DISK;
    ColdFileFaults = "cold_file_faults", faults::COLD;
    FileFaultStorm = "file_fault_storm", faults::FILE_STORM;
    AnonFaultStorm = "anon_fault_storm", faults::ANON_STORM;
    FaultConvoy = "fault_convoy", waits::CONVOY;
    MmapLockContention = "mmap_lock_contention", waits::MMAP_LOCK;
    DirtyThrottling = "dirty_throttling", waits::DIRTY;
    LockContention = "lock_contention", locks::CONTENTION;
    CpuStarved = "cpu_starved", cpu::STARVED;
}

keys! {
    Reason {
        Swap = "swap",
        Quota = "quota",
        Oversubscribed = "oversubscribed",
        Neighbour = "neighbour",
        Remote = "remote",
        Sync = "sync",
        IoLimit = "io_limit",
        Device = "device",
        HugePages = "huge_pages",
        CopyOnWrite = "copy_on_write",
        Churn = "churn",
        NoReadahead = "no_readahead",
        Readahead = "readahead",
        SharedMemory = "shared_memory",
        Mutex = "mutex",
        Inode = "inode",
        FileLock = "file_lock",
        Engine = "engine",
        Retry = "retry",
        Pipe = "pipe",
        Socket = "socket",
    }
}
