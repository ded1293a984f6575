//! The names that rules give to nodes. A slice takes the deepest name on its path.

use pagestall_model::{Cause, What};

use super::branch::Branch;
use super::part::Part;
use super::slice::Slice;
use crate::kinds::{Kind, Reason};
use crate::thresholds::{LONG_WAIT_NS, SLOW_REPLY_NS};

/// How much of some time it takes to matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// The threads' own work, which is never a stall.
    Work,
    /// A wait that most programs have some of.
    Ordinary,
    /// A wait that no healthy program needs: one that a limit or a shortage imposes, or a long one
    /// for another thread.
    Grave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Naming {
    pub name: Option<(Kind, Option<Reason>)>,
    pub weight: Weight,
    /// The name is that of what held up a lock's holder.
    pub is_behind: bool,
}

impl Naming {
    pub fn of(slice: &Slice) -> Self {
        let mut naming = Self {
            name: None,
            weight: Weight::Ordinary,
            is_behind: false,
        };
        let (mut is_latch, mut is_held) = (false, false);
        for part in slice.parts() {
            match part {
                Part::Wait(wait) => is_latch = wait.is_latch || wait.what == What::Storage,
                Part::Queued => is_latch = true,
                // Only a briefly held lock among its own threads is a mere symptom.
                Part::Holder(holder) if is_latch && holder.is_alike => is_held = true,
                Part::Holder(_) => break,
                _ => {}
            }
            let found = if is_held {
                behind_a_lock(part)
            } else {
                name(part)
            };
            if let Some((name, weight)) = found {
                naming = Self {
                    name,
                    weight,
                    is_behind: is_held,
                };
            }
            if !is_held
                && matches!(
                    part,
                    Part::EventLoop | Part::Remote | Part::Background | Part::Delegated
                )
            {
                break;
            }
        }
        let wait = slice.wait.as_deref();
        match &mut naming.name {
            Some((Kind::ExecutorStall, reason)) => {
                *reason = Some(match slice.branch() {
                    Branch::OnCpu if !naming.is_behind => Reason::Cpu,
                    Branch::Dependency if wait.is_some_and(|it| it.what == What::Child) => {
                        Reason::ChildProcess
                    }
                    Branch::Dependency => Reason::Socket,
                    Branch::Unknown => Reason::Sleep,
                    _ => Reason::Storage,
                })
            }
            Some((Kind::SlowDependency, _))
                if wait.is_some_and(|it| it.mean_ns() < SLOW_REPLY_NS) =>
            {
                naming.name = None
            }
            _ => {}
        }
        let for_another = slice.wait.as_ref().filter(|it| it.cause() != Cause::DiskIo);
        if naming.weight == Weight::Ordinary
            && for_another.is_some_and(|it| it.mean_ns() >= LONG_WAIT_NS)
        {
            naming.weight = Weight::Grave;
        }
        naming
    }
}

type Named = (Option<(Kind, Option<Reason>)>, Weight);

fn name(part: &Part) -> Option<Named> {
    use Kind::*;
    use Weight::{Grave, Ordinary};
    let (kind, reason, weight) = match part {
        Part::Branch(Branch::OnCpu)
        | Part::HandOvers
        | Part::Client(_)
        | Part::FewMoreThreads
        | Part::Watcher
        | Part::Caching
        | Part::Growth
        | Part::Delegated
        | Part::Background => {
            return Some((None, Weight::Work));
        }
        Part::Collector(_) => (GarbageCollection, None, Ordinary),
        Part::Spill(_) => (Spill, None, Grave),
        Part::CacheMisses(_) => (EngineCacheMisses, None, Ordinary),
        Part::Quota(_) => (CpuStarved, Some(Reason::Quota), Grave),
        Part::Affinity(_) => (CpuStarved, Some(Reason::Affinity), Ordinary),
        Part::OwnThreads => (CpuStarved, Some(Reason::Oversubscribed), Ordinary),
        Part::OtherProcesses => (CpuStarved, Some(Reason::Neighbour), Ordinary),
        Part::FirstReads => (ColdFileFaults, None, Ordinary),
        Part::UnusedReadahead => (ReadAmplification, None, Ordinary),
        Part::Refaults => (PageCacheThrash, None, Grave),
        Part::EvictedBy(_) => (NoisyNeighbour, None, Grave),
        Part::ContendedInserts => (PageCacheContention, None, Ordinary),
        Part::MappingCachedPages => (FileFaultStorm, None, Ordinary),
        Part::FreshMemory => (AnonFaultStorm, Some(Reason::Churn), Ordinary),
        Part::HugePages => (AnonFaultStorm, Some(Reason::HugePages), Ordinary),
        Part::CopyOnWrite => (AnonFaultStorm, Some(Reason::CopyOnWrite), Ordinary),
        Part::Swap => (AnonFaultStorm, Some(Reason::Swap), Grave),
        Part::MemoryHigh => (MemoryThrottled, None, Grave),
        Part::IoLimit(_) => (DiskBound, Some(Reason::IoLimit), Grave),
        Part::DirtyThrottle => (DirtyThrottling, None, Grave),
        Part::Remote => (DiskBound, Some(Reason::Remote), Ordinary),
        Part::EventLoop => (ExecutorStall, None, Grave),
        Part::Syncs(_) => (DiskBound, Some(Reason::Sync), Ordinary),
        Part::ReadsBeforeWrites(_) => (DiskBound, Some(Reason::ReadBeforeWrite), Ordinary),
        Part::Reads(_) | Part::Writes(_) | Part::OtherIo => {
            (DiskBound, Some(Reason::Device), Ordinary)
        }
        Part::Wait(wait) => match wait.what {
            What::Mutex | What::Semaphore => (LockContention, Some(Reason::Mutex), Ordinary),
            What::InodeLock => (LockContention, Some(Reason::Inode), Ordinary),
            What::FileLock => (LockContention, Some(Reason::FileLock), Ordinary),
            What::EngineLock => (LockContention, Some(Reason::Engine), Ordinary),
            What::Retry => (LockContention, Some(Reason::Retry), Ordinary),
            What::MmapLock => (MmapLockContention, None, Ordinary),
            What::Pipe => (BlockedOutput, Some(Reason::Pipe), Ordinary),
            What::Socket => (BlockedOutput, Some(Reason::Socket), Ordinary),
            What::WriteStall => (WriteStall, None, Grave),
            What::Slot => (LockContention, Some(Reason::ConcurrencyLimit), Ordinary),
            What::Interpreter => (LockContention, Some(Reason::Interpreter), Ordinary),
            What::Collection => (GarbageCollection, None, Ordinary),
            What::Storage => (DiskBound, Some(Reason::Device), Ordinary),
            What::Reply => (SlowDependency, Some(Reason::Reply), Ordinary),
            What::DelayedAck => (SlowDependency, Some(Reason::DelayedAck), Ordinary),
            What::Child => (SlowDependency, Some(Reason::ChildProcess), Ordinary),
            What::Fork => (Paused, Some(Reason::Fork), Grave),
            What::Frozen => (Paused, Some(Reason::Frozen), Grave),
            What::Stopped => (Paused, Some(Reason::Stopped), Grave),
            _ => return None,
        },
        _ => return None,
    };
    Some((Some((kind, reason)), weight))
}

/// The name that what a holder did gives to the wait for its lock. Where the holder only did its
/// work, and that includes plain reads and writes, the lock is the problem and keeps its name.
fn behind_a_lock(part: &Part) -> Option<Named> {
    match name(part)? {
        (Some((Kind::ColdFileFaults | Kind::ReadAmplification, _)), weight) => {
            Some((Some((Kind::FaultConvoy, None)), weight))
        }
        (Some((Kind::DiskBound, Some(Reason::Device))), _) => None,
        (Some((Kind::AnonFaultStorm | Kind::FileFaultStorm, _)), Weight::Ordinary) => None,
        (None, _) if matches!(part, Part::Caching | Part::Growth) => None,
        named => Some(named),
    }
}
