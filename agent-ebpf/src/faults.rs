//! Classifies page faults as file or anonymous, and attributes them to files.
//!
//! The number of faults comes from the kernel's own counters, so an anonymous fault adds almost no
//! overhead.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use pagestall_ledger::cause::{Cause, FaultKind};
use pagestall_ledger::clock::Wait;
use pagestall_ledger::tables::{batch, column};
use pagestall_ledger::thread::Thread;

use crate::config::is_target;
use crate::kernel::{Arguments, Inode, Task};
use crate::maps::thread_of;
use crate::paths::PathSlot;
use crate::{cpu, files};

/// In an x86 fault's error code: the page was there, but the access was not allowed.
const PROTECTION: u64 = 0x1;

/// `filemap_fault`, where a fault on a file may have to read it.
#[btf_tracepoint]
pub fn file_fault(ctx: BtfTracePointContext) {
    let task = Task::current();
    if let Some(thread) = thread_of(task) {
        count_file_fault(&ctx, task, thread, PathSlot::FileFault);
        enter_file_fault(task, thread);
    }
}

/// `filemap_map_pages`, where most faults on cached pages end.
#[btf_tracepoint]
pub fn fault_around(ctx: BtfTracePointContext) {
    let task = Task::current();
    if !cpu::faults().is_some_and(|on_cpu| on_cpu.take(task.address(), task.fault_number()))
        && let Some(thread) = thread_of(task)
    {
        count_file_fault(&ctx, task, thread, PathSlot::FaultAround);
    }
}

#[inline(always)]
fn count_file_fault(
    ctx: &BtfTracePointContext,
    task: Task,
    thread: &mut Thread,
    path_slot: PathSlot,
) {
    let mut on_cpu = cpu::faults();
    if let Some(on_cpu) = &mut on_cpu {
        on_cpu.flush(task.address(), thread);
    }
    count_once(task, thread, FaultKind::File, || {
        Inode::of_mapping(Arguments(ctx.as_ptr()).pointer::<0>()).zip(Some(path_slot))
    });
    if let Some(on_cpu) = on_cpu {
        on_cpu.open(task.address(), thread);
    }
}

/// Counts a protection fault as of unknown kind. A write to a read-only page passes neither of the
/// tracepoints above, whether or not the page belongs to a file.
#[btf_tracepoint]
pub fn protection_fault(ctx: BtfTracePointContext) {
    if Arguments(ctx.as_ptr()).number::<2>() & PROTECTION == 0 {
        return;
    }
    let task = Task::current();
    if let Some(thread) = thread_of(task) {
        count_once(task, thread, FaultKind::Unknown, || None);
    }
}

/// Counts the fault under way, unless an earlier attempt at it has been counted.
#[inline(always)]
pub fn count_once(
    task: Task,
    thread: &mut Thread,
    kind: FaultKind,
    inode: impl FnOnce() -> Option<(Inode, PathSlot)>,
) {
    if thread.count_fault(task.fault_number(), kind) && is_target(thread) {
        charge_major_fault(task, thread);
        if let Some((inode, path_slot)) = inode() {
            files::open::<{ batch::FAULTS }>(thread, inode, inode.id(), path_slot)
                [column::FAULTS] += 1;
        }
    }
}

#[inline(always)]
pub fn enter_file_fault(task: Task, thread: &mut Thread) {
    thread.marks.file_fault = task.fault_number();
    if is_target(thread) {
        thread.marks.majors_before = task.major_faults() + 1;
    }
}

/// Once the last file fault has completed, charges it to its file if the kernel counted it as
/// major.
#[inline(always)]
pub fn charge_major_fault(task: Task, thread: &mut Thread) {
    let marks = &mut thread.marks;
    if marks.majors_before != 0 && marks.file_fault != task.fault_number() {
        let was_major = task.major_faults() >= core::mem::take(&mut marks.majors_before);
        thread.record.batches[batch::FAULTS].values[column::MAJOR_FAULTS] += u64::from(was_major);
    }
}

#[inline(always)]
pub fn charge_wait(thread: &mut Thread, wait: &Wait) {
    if wait.cause == Cause::FileFault as u8 && thread.marks.majors_before != 0 {
        thread.record.batches[batch::FAULTS].values[column::WAIT_NS] += wait.slept;
    }
}
