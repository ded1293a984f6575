//! The rules, one for each [`Kind`] of finding, in a file for each family.
//!
//! A rule is a pair of functions: one says how much time a case lost, and the other words the
//! finding. Where one stall is a symptom of another, as run-queue time is of thrash, the symptom's
//! rule gives way. The tests that several families share are in `paging`.

mod cache;
mod cpu;
mod faults;
mod locks;
mod rule;
mod stalls;
mod storage;
mod waits;

pub use self::cpu::throttled_ns;
pub use self::rule::{Rule, Wording};
use crate::Kind;

pub const fn of(kind: Kind) -> Rule {
    match kind {
        Kind::NoisyNeighbour => cache::NEIGHBOUR,
        Kind::MemoryThrottled => stalls::MEMORY_HIGH,
        Kind::PageCacheThrash => cache::THRASH,
        Kind::PageCacheContention => cache::CONTENTION,
        Kind::ExecutorStall => waits::EXECUTOR,
        Kind::WriteStall => stalls::WRITES,
        Kind::BlockedOutput => stalls::OUTPUT,
        Kind::ReadAmplification => faults::AMPLIFICATION,
        Kind::DiskBound => storage::DISK,
        Kind::ColdFileFaults => faults::COLD,
        Kind::FileFaultStorm => faults::FILE_STORM,
        Kind::AnonFaultStorm => faults::ANON_STORM,
        Kind::FaultConvoy => waits::CONVOY,
        Kind::MmapLockContention => waits::MMAP_LOCK,
        Kind::DirtyThrottling => waits::DIRTY,
        Kind::LockContention => locks::CONTENTION,
        Kind::CpuStarved => cpu::STARVED,
    }
}
