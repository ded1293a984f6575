//! The targets' stacks, as the kernel side sends them.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, RingBuf};
use pagestall_ledger::records::StackRecord;

use super::sys;
use super::thread_states::ThreadStates;

/// The stream of captured stacks. Its descriptor becomes readable when some need prompt handling.
pub struct StackFeed {
    pub(super) ring: RingBuf<MapData>,
    /// Whether user stacks are to be unwound.
    pub copied: bool,
    /// Whether the stacks of waiting threads are to be read from outside, which freezes no kernel.
    pub reads_sleepers: bool,
    pub threads: ThreadStates,
    /// The CPU time for which a sample stands.
    pub sample_ns: u64,
    pub max_stacks: usize,
}

impl StackFeed {
    /// Calls `each` with every stack and its copied bytes. The work is bounded, so it returns even
    /// if stacks keep coming.
    pub fn drain(&mut self, mut each: impl FnMut(&StackRecord, &[u8])) {
        for _ in 0..16_384 {
            let Some(item) = self.ring.next() else { break };
            let record: StackRecord = sys::from_prefix(&item);
            let bytes = item.get(size_of::<StackRecord>()..).unwrap_or_default();
            each(&record, &bytes[..bytes.len().min(record.length as usize)]);
        }
    }
}

impl AsFd for StackFeed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
