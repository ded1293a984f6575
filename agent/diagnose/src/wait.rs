//! One kind of wait of a process, and how to rank several.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pagestall_model::{Cause, HolderWas, Name, ProcessId, Turns, What};

/// The sum of one process's waits that have the same object, call site and holder.
#[derive(Clone, Debug, Default)]
pub struct Wait {
    pub what: What,
    /// A path, or the like of `pipe:[123]` or "a row lock".
    pub object: Option<Name>,
    pub descriptor: Option<u32>,
    pub function: Option<Name>,
    pub holder: Option<ProcessId>,
    pub holder_was: HolderWas,
    pub turns: Turns,
    /// What the holder was itself waiting for. The time is charged to that.
    pub behind: Option<What>,
    /// The lock is held only briefly, so long waits for it are a symptom of what the holder does.
    pub is_latch: bool,
    /// The thread spun on the CPU instead of sleeping.
    pub is_spin: bool,
    /// The wait was still under way at the end of the window.
    pub is_open: bool,
    pub ns: u64,
    pub count: u64,
}

impl Wait {
    /// What its time is charged to.
    pub fn charged_to(&self) -> What {
        self.behind.unwrap_or(self.what)
    }

    /// Whether the ledger counts it as idle or futex time.
    pub fn is_idle_or_futex(&self) -> bool {
        !self.is_spin && matches!(ledger_cause(self.what), Cause::Idle | Cause::Futex)
    }

    /// Whether it is known to be a stall, rather than a wait for work.
    pub fn is_stall(&self) -> bool {
        match self.charged_to() {
            What::Futex => false,
            What::Semaphore => self.turns == Turns::SameObject,
            _ => true,
        }
    }
}

/// The cause under which the ledger counts a wait for `what`.
pub fn ledger_cause(what: What) -> Cause {
    match what {
        What::Sync | What::Read | What::Write => Cause::DiskIo,
        What::FileLock | What::InodeLock => Cause::KernelLock,
        What::MemoryHigh => Cause::Reclaim,
        What::Futex | What::Mutex => Cause::Futex,
        _ => Cause::Idle,
    }
}

/// Sums the time of `waits` by `key`, largest first. Waits without a key are left out.
pub fn ranked<'a, K: Ord>(
    waits: impl Iterator<Item = &'a Wait>,
    key: impl Fn(&'a Wait) -> Option<K>,
) -> Vec<(K, u64)> {
    let mut sums = BTreeMap::new();
    for (key, ns) in waits.filter_map(|it| Some((key(it)?, it.ns))) {
        *sums.entry(key).or_default() += ns;
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, ns)| Reverse(*ns));
    sums
}

/// The key under which `waits` took the most time.
pub fn longest_by<'a, K: Ord>(
    waits: impl Iterator<Item = &'a Wait>,
    key: impl Fn(&'a Wait) -> Option<K>,
) -> Option<K> {
    ranked(waits, key).into_iter().next().map(|it| it.0)
}
