//! A per-CPU batch of the running thread's file faults.
//!
//! Looking up a ledger takes longer than all the other work for a fault on cached pages, so faults
//! are counted here and moved to the ledger later.

use super::cause::FaultKind;
use super::thread::Thread;

/// The most faults by which a running thread's ledger can lag.
pub const MAX_FAULTS: u64 = 32;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuFaults {
    /// The task's address. A switch can go unseen, so the running task need not be the owner.
    owner: u64,
    /// As [`super::thread::Marks::counted_fault`].
    counted_fault: u64,
    faults: u64,
}

impl CpuFaults {
    #[inline(always)]
    pub fn open(&mut self, owner: u64, thread: &Thread) {
        *self = Self {
            owner,
            counted_fault: thread.marks.counted_fault,
            faults: 0,
        };
    }

    /// Whether `task` is the last task with a ledger that was seen to get this CPU.
    #[inline(always)]
    pub fn is_for(&self, task: u64) -> bool {
        self.owner == task
    }

    /// Counts an attempt at the fault `number`. Returns false if the batch is full or belongs to
    /// another task; the caller must then count it in the ledger.
    #[inline(always)]
    pub fn take(&mut self, task: u64, number: u64) -> bool {
        if self.owner != task || self.faults >= MAX_FAULTS {
            return false;
        }
        if core::mem::replace(&mut self.counted_fault, number) != number {
            self.faults += 1;
        }
        true
    }

    /// Moves what it holds for `task` to that task's ledger.
    #[inline(always)]
    pub fn flush(&mut self, task: u64, thread: &mut Thread) {
        if self.faults != 0 && self.owner == task {
            let counted = &mut thread.record.counters.faults[FaultKind::File as usize];
            *counted = counted.wrapping_add(core::mem::take(&mut self.faults) as u32);
            thread.marks.counted_fault = thread.marks.counted_fault.max(self.counted_fault);
        }
    }
}
