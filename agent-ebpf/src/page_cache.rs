//! Counts the folios that are inserted into the page cache, and the refaults among them (pages
//! reread after eviction).
//!
//! The hook runs for every folio, so most of the work is batched. A single page that directly
//! follows the previous one only advances the CPU's [`CpuInserts`], unless it is a watched page.
//! Any other folio flushes that batch, and is counted in the thread's ledger and in its batch for
//! the file.
//!
//! Refaults come from the kernel's per-cgroup counter and from a function probe, where there are
//! such, and the rest from a sample of watched pages. See [`pagestall_ledger::refault`].
//!
//! Each page is counted exactly once. To keep that true, [`flush`] must run before a thread leaves
//! the CPU. If that switch was missed, the next thread to flush the batch charges it to the process
//! that owned it. The refault tally covers one file on one CPU, so it is also closed when the
//! thread turns to another file.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use pagestall_ledger::config::ABSENT;
use pagestall_ledger::count;
use pagestall_ledger::counter::Counter;
use pagestall_ledger::cpu_inserts::{BatchOwner, CpuInserts};
use pagestall_ledger::tables::{batch, column, extra};
use pagestall_ledger::thread::Thread;

use crate::config::config;
use crate::cpu::Cpu;
use crate::global::{checked, global};
use crate::kernel::{self, Arguments, Folio, Task};
use crate::maps::{EXTRAS, FILES, Table, add_shared, entry, thread_of};
use crate::paths::PathSlot;
use crate::{cpu, files, watched};

#[btf_tracepoint]
pub fn insert(ctx: BtfTracePointContext) {
    let (folio, task) = (
        Folio(Arguments(ctx.as_ptr()).pointer::<0>()),
        Task::current(),
    );
    let (Some(cpu), Some(inode)) = (cpu::current(), folio.inode()) else {
        return;
    };
    if folio.is_one_page() && cpu.inserts.add(&inode.batch_owner(task), folio.index()) {
        return;
    }
    let Some(thread) = thread_of(task).filter(|_| !inode.is_hugetlb()) else {
        return;
    };
    flush_inserts(
        &raw mut cpu.inserts,
        thread,
        is_owner(&cpu.inserts.owner, task),
    );
    let (file, order) = (inode.id(), folio.order());
    let is_another = thread.record.batches[batch::INSERTS].file != file;
    if is_another || thread.marks.refaults.is_full() {
        close_tally(thread);
    }
    count(&mut thread.record.counters.folios, order);
    let index = folio.index() as u32;
    let next = core::mem::replace(&mut thread.marks.next_index, index.wrapping_add(1 << order));
    if next == index {
        thread.add(Counter::SequentialBytes, bytes(1 << order));
    }
    if is_another || next != index && bytes(next.abs_diff(index).into()) > inode.bytes() / 16 {
        thread.add(Counter::Seeks, 1);
    }
    files::open::<{ batch::INSERTS }>(thread, inode, file, PathSlot::Insert)[0] +=
        bytes(1 << order);

    let returned = watched::note_insert(folio, inode, file.digest(), order);
    if returned != 0 {
        close_tally(thread);
        thread.add(Counter::ReturnedBytes, bytes(returned.into()));
    }
    tally(task, thread, 1 << order);
    thread.marks.refaults.returned = returned as u16;
    // A page that has returned must stay alone in its tally, so no batch follows it.
    if order == 0 && returned == 0 {
        let key = thread.record.file_key(file);
        cpu.inserts
            .open(inode.batch_owner(task), key, folio.index() + 1);
    }
}

#[inline(always)]
fn is_owner(owner: &BatchOwner, task: Task) -> u32 {
    (owner.task == task.address()).into()
}

/// Moves the CPU's batch of inserts and the thread's refault tally into the ledger. Call it before
/// `thread` leaves the CPU.
#[inline(always)]
pub fn flush(cpu: &mut Cpu, task: Task, thread: &mut Thread) {
    if cpu.inserts.owner.task != 0 {
        flush_inserts(
            &raw mut cpu.inserts,
            thread,
            is_owner(&cpu.inserts.owner, task),
        );
    }
    close_tally(thread);
}

global! {
    fn flush_inserts(batch: *mut CpuInserts, thread: *mut Thread, is_owner: u32) -> u32 {
        let (on_cpu, thread) = (checked(batch)?, checked(thread)?);
        let pages = Some(on_cpu.close()).filter(|it| *it != 0)?;
        if is_owner == 0 {
            let key = on_cpu.key;
            add_shared(&mut entry(&EXTRAS, Table::Extras, &key.process)?[extra::INSERTED_PAGES], pages);
            add_shared(&mut entry(&FILES, Table::Files, &key)?[column::INSERTED], bytes(pages));
            return None;
        }
        let folios = &mut thread.record.counters.folios[0];
        *folios = folios.wrapping_add(pages as u32);
        thread.add(Counter::SequentialBytes, bytes(pages));
        thread.record.batches[batch::INSERTS].values[0] += bytes(pages);
        thread.marks.next_index = on_cpu.next as u32;
        if thread.marks.refaults.pages != 0 {
            thread.marks.refaults.pages += pages as u32;
        }
        None
    }
}

#[inline(always)]
fn kernel_counts_refaults() -> bool {
    config!(layout.stats_refaults) != ABSENT
}

/// Adds an insert to the thread's refault tally. If it is a refault, the kernel counts it just
/// after this hook.
#[inline(always)]
fn tally(task: Task, thread: &mut Thread, pages: u32) {
    let tally = &mut thread.marks.refaults;
    if tally.pages == 0 && kernel_counts_refaults() {
        tally.counter = cpu::own_copy(task.refault_counter());
        tally.before = kernel::read_counter(tally.counter);
    }
    tally.pages += pages;
}

/// Records the refaults in the thread's tally. Also call it before the thread turns to another
/// file.
#[inline(always)]
fn close_tally(thread: &mut Thread) {
    if thread.marks.refaults.pages != 0 {
        record_refaults(thread);
    }
}

global! {
    fn record_refaults(thread: *mut Thread) -> u32 {
        let thread = checked(thread)?;
        let tally = &mut thread.marks.refaults;
        let now = if kernel_counts_refaults() { kernel::read_counter(tally.counter) } else { 0 };
        let (reported, estimated) = tally.close(now);
        thread.add(Counter::RefaultBytes, bytes(reported + estimated));
        thread.add(Counter::EstimatedRefaultBytes, bytes(estimated));
        thread.record.batches[batch::INSERTS].values[1] += bytes(reported + estimated);
        None
    }
}

/// Notes that a function probe found the latest insert, of so many `pages`, to be a refault.
#[inline(always)]
pub fn note_refault(thread: &mut Thread, pages: u16) {
    let tally = &mut thread.marks.refaults;
    tally.probed = tally.probed.wrapping_add(pages);
}

#[inline(always)]
pub fn bytes(pages: u64) -> u64 {
    pages << config!(settings.page_shift)
}
