//! The ways in which time and events are split, with the names that reports and metrics use.

/// Declares an enum whose variants index an array of counters.
macro_rules! keys {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $key:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$about])* $variant,)+
        }

        impl $name {
            pub const COUNT: usize = [$($key),+].len();
            pub const ALL: [Self; Self::COUNT] = [$(Self::$variant),+];

            #[allow(dead_code, reason = "only some cross to the kernel side")]
            #[inline(always)]
            pub fn from_index(index: u32) -> Option<Self> {
                Self::ALL.get($crate::ledger::opaque(index.into()) as usize).copied()
            }

            /// Its name in JSON and in metric labels.
            pub const fn key(self) -> &'static str {
                match self {
                    $(Self::$variant => $key,)+
                }
            }
        }

        impl From<$name> for usize {
            fn from(key: $name) -> usize {
                key as usize
            }
        }
    };
}
#[cfg(not(target_arch = "bpf"))]
pub(crate) use keys;

keys! {
    /// What a thread is doing. Each instant of its life belongs to exactly one.
    Cause {
        OnCpu = "on_cpu",
        RunQueue = "run_queue",
        FileFault = "file_fault",
        AnonFault = "anon_fault",
        MmapLock = "mmap_lock",
        Reclaim = "reclaim",
        DiskIo = "disk_io",
        DirtyThrottle = "dirty_throttle",
        IoUring = "io_uring",
        KernelLock = "kernel_lock",
        Futex = "futex",
        Idle = "idle",
        Other = "other",
    }
}

keys! {
    /// What held up the thread that ended a futex wait.
    ///
    /// Laid over [`Cause`], so that a waker's own times can be passed on index by index. A waker's
    /// futex time is replaced by what was behind it, which frees that place for timeouts.
    Behind {
        OnCpu = "on_cpu",
        RunQueue = "run_queue",
        FileFault = "file_fault",
        AnonFault = "anon_fault",
        MmapLock = "mmap_lock",
        Reclaim = "reclaim",
        DiskIo = "disk_io",
        DirtyThrottle = "dirty_throttle",
        IoUring = "io_uring",
        KernelLock = "kernel_lock",
        Timeout = "timeout",
        /// The waker was idle, or this was a join.
        Idle = "idle",
        Other = "other",
        Unknown = "unknown",
    }
}

const _: () = assert!(
    Behind::Timeout as u8 == Cause::Futex as u8
        && Behind::Other as u8 == Cause::Other as u8
        && Behind::Unknown as usize == Cause::COUNT
);

keys! {
    /// What a thread had been doing when it began to wait for a CPU.
    Queued {
        Plain = "plain",
        WokenFromFault = "woken_from_fault",
        PreemptedInFault = "preempted_in_fault",
        PreemptedInReclaim = "preempted_in_reclaim",
    }
}

keys! {
    /// Who had the CPU while a thread waited for it.
    Holder {
        OtherProcess = "other_process",
        SameProcess = "same_process",
        Kswapd = "kswapd",
        KernelWorker = "kernel_worker",
        KernelThread = "kernel_thread",
        /// Nobody: the CPU was waking up, or the thread's cgroup was throttled.
        IdleCpu = "idle_cpu",
    }
}

keys! {
    /// Where a sample found a running thread.
    CpuIn {
        User = "user",
        PageCacheInsert = "page_cache_insert",
        Fault = "fault",
        Reclaim = "reclaim",
        OtherKernel = "other_kernel",
    }
}

keys! {
    /// What a fault touched.
    FaultKind {
        File = "file",
        Anon = "anon",
        Unknown = "unknown",
    }
}

keys! {
    /// The direction of block I/O.
    Direction {
        Read = "read",
        Write = "write",
    }
}

keys! {
    /// What could not be recorded.
    Loss {
        /// The kernel had no memory for a new thread's ledger.
        Threads = "threads",
        /// The kernel did not report a context switch or a wake-up. The ledger has made up for it
        /// from the scheduler's own counters, so no time is missing.
        Switches = "switches",
        /// The last figures of an exiting thread did not fit the event ring.
        Exits = "exits",
        Files = "files",
        Paths = "paths",
        Preemptors = "preemptors",
        BlockLatency = "block_latency",
        Stacks = "stacks",
        /// The kernel skipped a hook because it was already running on that CPU.
        Recursion = "recursion",
    }
}
