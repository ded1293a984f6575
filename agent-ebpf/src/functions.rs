//! Function probes: exact times that no tracepoint gives, where the kernel allows them.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{fentry, fexit};
use aya_ebpf::programs::{FEntryContext, FExitContext};
use pagestall_ledger::cause::{FaultKind, Loss};

use crate::calls::Calls;
use crate::kernel::{self, Arguments, Folio, Inode, Task};
use crate::maps::{CALLS, lose, thread_of};
use crate::paths::PathSlot;
use crate::{faults, page_cache};

const VM_FAULT_RETRY: u64 = 0x400;
/// Out of memory, SIGBUS, poisoned memory, SIGSEGV.
const VM_FAULT_FAILED: u64 = 0x1 | 0x2 | 0x30 | 0x40;
const EEXIST: i32 = 17;

#[inline(always)]
fn calls_of(task: Task) -> Option<&'static mut Calls> {
    let calls = CALLS.get_or_create(task);
    if calls.is_none() {
        lose(Loss::Threads);
    }
    calls
}

#[fentry]
pub fn fault_entry(ctx: FEntryContext) {
    let task = Task::current();
    let Some(thread) = thread_of(task) else {
        return;
    };
    match Inode::of_vma(Arguments(ctx.as_ptr()).pointer::<0>()) {
        Some(inode) => faults::count_once(task, thread, FaultKind::File, || {
            Some((inode, PathSlot::FaultEntry))
        }),
        None => faults::count_once(task, thread, FaultKind::Anon, || None),
    }
    if let Some(calls) = calls_of(task) {
        calls.fault.entered_at = kernel::now();
    }
}

#[fexit]
pub fn fault_exit(ctx: FExitContext) {
    let Some(calls) = CALLS.get(Task::current()) else {
        return;
    };
    let result = Arguments(ctx.as_ptr()).number::<4>();
    if !calls.fault.stop() || result & VM_FAULT_RETRY != 0 {
        return;
    }
    if result & VM_FAULT_FAILED == 0 {
        calls.fault.record_into(&mut calls.totals.faults);
        calls.file_fault.record_into(&mut calls.totals.file_faults);
    }
    calls.fault.ns = 0;
    calls.file_fault.ns = 0;
}

#[fentry]
pub fn file_fault_entry(_ctx: FEntryContext) {
    let task = Task::current();
    let Some(thread) = thread_of(task) else {
        return;
    };
    faults::enter_file_fault(task, thread);
    if let Some(calls) = CALLS.get(task) {
        calls.file_fault.entered_at = kernel::now();
    }
}

#[fexit]
pub fn file_fault_exit(_ctx: FExitContext) {
    if let Some(calls) = CALLS.get(Task::current()) {
        calls.file_fault.stop();
    }
}

#[fentry]
pub fn insert_entry(_ctx: FEntryContext) {
    let task = Task::current();
    if thread_of(task).is_some()
        && let Some(calls) = calls_of(task)
    {
        calls.insert.entered_at = kernel::now();
    }
}

#[fexit]
pub fn insert_exit(ctx: FExitContext) {
    let Some(calls) = CALLS.get(Task::current()) else {
        return;
    };
    if !calls.insert.stop() {
        return;
    }
    let result = Arguments(ctx.as_ptr()).number::<5>() as i32;
    let totals = &mut calls.totals;
    totals.insert_ns += core::mem::take(&mut calls.insert.ns);
    totals.inserts = totals.inserts.wrapping_add((result == 0).into());
    totals.insert_races = totals.insert_races.wrapping_add((result == -EEXIST).into());
}

/// `workingset_refault`, which follows the insert of a folio that was evicted earlier.
#[fentry]
pub fn refault(ctx: FEntryContext) {
    let folio = Folio(Arguments(ctx.as_ptr()).pointer::<0>());
    if folio.inode().is_some()
        && let Some(thread) = thread_of(Task::current())
    {
        page_cache::note_refault(thread, 1 << folio.order());
    }
}
