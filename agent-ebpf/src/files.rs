//! Per-file counters. Each thread batches them, so that CPUs seldom write to the same memory.

use pagestall_ledger::tables::{FileId, batch};
use pagestall_ledger::thread::Thread;

use crate::config::is_target;
use crate::kernel::Inode;
use crate::maps::{FILES, Table, add_shared, entry};
use crate::paths::{self, PathSlot};

/// Points batch `WHICH` of `thread` at `inode`, flushing it first if it held another file. Returns
/// the batch's values.
#[inline(always)]
pub fn open<const WHICH: usize>(
    thread: &mut Thread,
    inode: Inode,
    file: FileId,
    path_slot: PathSlot,
) -> &mut [u64; 3] {
    if thread.record.batches[WHICH].file != file {
        flush::<WHICH>(thread);
        thread.record.batches[WHICH].file = file;
        if is_target(thread) {
            paths::announce(inode, thread.record.identity.pid, path_slot);
        }
    }
    &mut thread.record.batches[WHICH].values
}

#[inline(always)]
pub fn flush_all(thread: &mut Thread) {
    flush::<{ batch::FAULTS }>(thread);
    flush::<{ batch::INSERTS }>(thread);
}

#[inline(never)]
fn flush<const WHICH: usize>(thread: &mut Thread) {
    let batch = &mut thread.record.batches[WHICH];
    // Emptied before it is added, so that a snapshot never counts it twice.
    let (file, values) = (batch.file, core::mem::take(&mut batch.values));
    if values[0] | values[1] | values[2] == 0 {
        return;
    }
    if let Some(totals) = entry(&FILES, Table::Files, &thread.record.file_key(file)) {
        for (total, value) in totals[batch::COLUMNS[WHICH].clone()].iter_mut().zip(values) {
            add_shared(total, value);
        }
    }
}
