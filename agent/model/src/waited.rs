//! What waits were for, and who ended them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::usage::additive;
use super::{FileId, HolderWas, ProcessId, Turns, What};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Awaited {
    pub what: What,
    /// The file, pipe or socket. A futex's address, or a semaphore's id, is in the place of an inode.
    pub object: Option<FileId>,
    /// The file descriptor through which it writes to a pipe or a socket.
    pub descriptor: Option<u32>,
    /// The process that ended the wait or, while the wait lasts, that holds the object.
    pub holder: Option<ProcessId>,
    pub holder_was: HolderWas,
    pub turns: Turns,
}

additive! {
    /// The time and number of some waits. Waits under a millisecond are sampled.
    Waited {
        ns: u64,
        count: u64,
    }
}

pub type WaitedFor = BTreeMap<Awaited, Waited>;

impl Awaited {
    /// A key of [`super::Window::files`], if it has a name.
    pub fn file(&self) -> Option<FileId> {
        self.object.filter(|_| self.what.is_on_file())
    }

    /// Whether a futex wait counts in full, even if the ledger has it as parked.
    pub fn could_stall(&self) -> bool {
        self.turns != Turns::No || self.holder_was == HolderWas::Output
    }

    /// The same wait without its object and holder, for when there are too many to keep apart.
    pub fn coarse(self) -> Self {
        Self {
            object: None,
            descriptor: None,
            holder: None,
            ..self
        }
    }
}

/// If there are over twice `most` distinct waits, merges all but the longest `most` into
/// [coarse](Awaited::coarse) ones.
pub fn cut_waits(waits: &mut WaitedFor, most: usize) {
    if waits.len() > 2 * most {
        let mut all = Vec::from_iter(std::mem::take(waits));
        all.sort_by_key(|(_, waited)| Reverse(waited.ns));
        for (rank, (awaited, waited)) in all.into_iter().enumerate() {
            let key = if rank < most {
                awaited
            } else {
                awaited.coarse()
            };
            *waits.entry(key).or_default() += &waited;
        }
    }
}
