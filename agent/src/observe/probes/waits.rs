//! The targets' waits and stacks, as the kernel hands them over.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};

use super::programs::Programs;
use super::sys;
use super::tables::Counters;
use crate::ledger::clock::Wait;
use crate::ledger::records::StackRecord;
use crate::ledger::tables::{WaitKey, WaitTotals};
use crate::ledger::thread::Record;
use crate::model::{self, Cause};

pub type Booked = Vec<(WaitKey, WaitTotals)>;

pub struct Waits {
    table: Counters<WaitKey, { size_of::<WaitTotals>() / 8 }>,
    /// Since they were last taken from here.
    pub ended: Booked,
    /// At the last snapshot.
    pub open: Booked,
}

impl Waits {
    pub fn new(programs: &mut Programs, capacity: u32) -> Result<Self> {
        Ok(Self {
            table: Counters::new("stacks", programs.take_map("WAITS")?, capacity)?,
            ended: Vec::new(),
            open: Vec::new(),
        })
    }

    /// Begins a snapshot.
    pub fn read(&mut self) -> Result<()> {
        let reading = self.table.read()?;
        self.ended.extend(self.table.growth(reading));
        self.open.clear();
        Ok(())
    }

    pub fn add_open(&mut self, thread: &Record, wait: &Wait) {
        if thread.identity.target != 0 && wait.slept + wait.queued > 0 {
            let key = WaitKey {
                process: thread.identity.process,
                stack: thread.stack,
                cause: wait.cause.into(),
            };
            let is_parked = wait.cause == Cause::Futex as u8;
            let parked = if is_parked { wait.slept } else { 0 };
            self.open.push((key, [wait.slept, wait.queued, parked, 1]));
        }
    }

    pub fn status(&self) -> model::Table {
        self.table.table.status()
    }
}

/// The stacks, as they are taken. Its descriptor is readable when some should not wait.
pub struct StackFeed {
    pub(super) ring: RingBuf<MapData>,
    /// Whether user stacks are to be unwound.
    pub copied: bool,
    /// The CPU time for which a sample stands.
    pub sample_ns: u64,
    pub most_stacks: usize,
}

impl StackFeed {
    /// Shows `each` every stack with its bytes, but not for ever if they keep coming.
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
