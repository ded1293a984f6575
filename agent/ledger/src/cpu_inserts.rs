//! A per-CPU batch of the consecutive single pages that the running thread inserts. It is moved to
//! the ledger at a context switch, at a watched page, and when the sequence breaks.
//!
//! A hook can be preempted, and the switch then flushes the batch. So the hook only advances
//! `next`, and a flush only advances `taken_to`, and neither undoes the other's update.

use super::refault;
use super::tables::FileKey;

/// The thread and file that a batch belongs to, by kernel address. The running task need not be the
/// owner, because a switch can be missed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchOwner {
    /// Zero when the batch is closed.
    pub task: u64,
    pub inode: u64,
    /// Identifies the file when a freed inode's address is reused.
    pub inode_number: u64,
}

impl BatchOwner {
    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        self.task == other.task
            && self.inode == other.inode
            && self.inode_number == other.inode_number
    }
}

/// A run of consecutive pages in one file.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuInserts {
    pub owner: BatchOwner,
    /// The index of the page that would continue the run.
    pub next: u64,
    /// The index of the next watched page, which cannot be batched.
    watched: u64,
    /// The pages before this index have been flushed.
    taken_to: u64,
    pub key: FileKey,
}

impl CpuInserts {
    #[inline(always)]
    pub fn open(&mut self, owner: BatchOwner, key: FileKey, next: u64) {
        (self.key, self.watched) = (key, refault::next_watched(key.file.digest(), next));
        (self.next, self.taken_to) = (next, next);
        self.owner = owner;
    }

    /// Adds the page at `index` if it continues the run. Otherwise returns false, and the caller
    /// must count it in the ledger.
    #[inline(always)]
    pub fn add(&mut self, owner: &BatchOwner, index: u64) -> bool {
        let follows = index == self.next && index != self.watched && self.owner.is(owner);
        if follows {
            self.next = index + 1;
        }
        follows
    }

    /// Returns the pages that it held.
    #[inline(always)]
    pub fn close(&mut self) -> u64 {
        let from = core::mem::replace(&mut self.taken_to, self.next);
        self.owner.task = 0;
        self.next - from
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(task: u64) -> BatchOwner {
        BatchOwner {
            task,
            inode: 8,
            inode_number: 9,
        }
    }

    #[test]
    fn every_page_is_counted_once_and_only_watched_ones_reach_the_ledger() {
        let (mut inserts, key, mut total) = (CpuInserts::default(), FileKey::default(), 0);
        for index in 0..10_000 {
            let is_watched = refault::watched(key.file.digest(), index, 1, 0).is_some();
            let is_batched = inserts.add(&owner(1), index);
            assert_eq!(is_batched, index > 0 && !is_watched);
            if !is_batched {
                total += 1 + inserts.close();
                inserts.open(owner(1), key, index + 1);
            }
        }
        assert_eq!(total + inserts.close(), 10_000);
    }

    #[test]
    fn a_batch_takes_nothing_of_another_task_file_or_place() {
        let mut inserts = CpuInserts::default();
        let first = refault::next_watched(FileKey::default().file.digest(), 0) + 1;
        inserts.open(owner(1), FileKey::default(), first);
        let reborn = BatchOwner {
            inode_number: 10,
            ..owner(1)
        };
        assert!(!inserts.add(&owner(2), first) && !inserts.add(&reborn, first));
        assert!(!inserts.add(&owner(1), first + 1) && inserts.add(&owner(1), first));
        assert_eq!(inserts.close(), 1);
        assert!(!inserts.add(&owner(1), first + 1));
    }
}
