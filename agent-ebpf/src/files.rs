//! Figures by file, batched in each thread so that CPUs seldom write the same memory.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;

use crate::config::is_target;
use crate::kernel::Inode;
use crate::ledger::cause::Loss;
use crate::ledger::records::{PathRecord, kind};
use crate::ledger::tables::{FileId, batch};
use crate::ledger::thread::Thread;
use crate::maps::{EVENTS, FILES, NAMED_FILES, User, add_shared, entry, lose, scratch};

/// Turns batch `WHICH` of `thread` to `inode`, and returns its values.
#[inline(always)]
pub fn open<const WHICH: usize>(thread: &mut Thread, inode: Inode, file: FileId) -> &mut [u64; 3] {
    if thread.record.batches[WHICH].file != file {
        flush::<WHICH>(thread);
        thread.record.batches[WHICH].file = file;
        if WHICH != batch::EVICTIONS && is_target(thread) {
            announce(inode, thread.record.identity.pid);
        }
    }
    &mut thread.record.batches[WHICH].values
}

#[inline(always)]
pub fn flush_all(thread: &mut Thread) {
    flush::<{ batch::FAULTS }>(thread);
    flush::<{ batch::INSERTS }>(thread);
    flush::<{ batch::EVICTIONS }>(thread);
}

#[inline(never)]
fn flush<const WHICH: usize>(thread: &mut Thread) {
    let batch = &mut thread.record.batches[WHICH];
    // Emptied before it is added, so that a snapshot never counts it twice.
    let (file, values) = (batch.file, core::mem::take(&mut batch.values));
    if values[0] | values[1] | values[2] == 0 {
        return;
    }
    if let Some(totals) = entry(&FILES, &thread.record.file_key(WHICH, file), Loss::Files) {
        for (total, value) in totals[batch::COLUMNS[WHICH].clone()].iter_mut().zip(values) {
            add_shared(total, value);
        }
    }
}

/// Sends a file's path the first time that a target uses it.
#[inline(never)]
fn announce(inode: Inode, pid: u32) {
    let file = inode.id();
    if NAMED_FILES.get_ptr(file).is_some() {
        return;
    }
    let Some(scratch) = scratch(User::Paths) else {
        return;
    };
    let path = &mut scratch.path;
    path.kind = kind::PATH;
    path.pid = pid;
    path.file = file;
    inode.describe(path);
    // At once: the process's mounts may be needed to make sense of it.
    if EVENTS
        .output::<PathRecord>(&*path, BPF_RB_FORCE_WAKEUP.into())
        .is_ok()
    {
        _ = NAMED_FILES.insert(file, 0, 0);
    } else {
        lose(Loss::Paths);
    }
}
