//! Folios that reclaim takes out of the page cache: whose they were, and who has their file mapped.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use crate::cpu;
use crate::global::{checked, global};
use crate::kernel::{Arguments, Cgroup, Folio, InodeAt, Task};
use crate::ledger::cause::Holder;
use crate::ledger::cpu_pages::CpuEvictions;
use crate::ledger::records::page;
use crate::ledger::tables::{BACKGROUND, EvictionKey, FileId, FileKey, OUTSIDER, column};
use crate::ledger::thread::Thread;
use crate::maps::{EVICTIONS, FILES, OTHER_EVICTIONS, Table, add_shared, entry, thread_of};
use crate::page_cache::{bytes, is_owner, report_watched};

#[btf_tracepoint]
pub fn evict(ctx: BtfTracePointContext) {
    let task = Task::current();
    // Truncation, invalidation and fadvise also come here, but are not pressure.
    if !task.is_reclaiming() {
        return;
    }
    let folio = Folio(Arguments(ctx.as_ptr()).pointer::<0>());
    let (Some(cpu), Some(inode)) = (cpu::current(), folio.inode()) else {
        return;
    };
    let (on_cpu, charged_to) = (&mut cpu.evictions, folio.charged_to());
    if folio.is_one_page() && on_cpu.add(&inode.work_of(task), charged_to, folio.index()) {
        return;
    }
    let (file, order) = (inode.id(), folio.order());
    match thread_of(task) {
        Some(thread) => {
            settle_evictions(on_cpu, thread, is_owner(&on_cpu.work, task));
            if thread.record.evicting.file != file || thread.marks.evicting_from != charged_to {
                turn_to(thread, &file, charged_to);
            }
            thread.record.evicting.bytes += bytes(1 << order);
            on_cpu.open(
                inode.work_of(task),
                thread.record.eviction_key(),
                charged_to,
            );
        }
        None => evict_from_outside(task, &file, charged_to, bytes(1 << order)),
    }
    let mut chance = 0;
    report_watched(folio, file, order, page::EVICTED, |slot, fingerprint, _| {
        *slot = fingerprint;
        chance = fingerprint;
    });
    if chance != 0 {
        note_a_mapper(inode.at().0, chance);
    }
}

#[inline(never)]
fn turn_to(thread: &mut Thread, file: &FileId, charged_to: u64) {
    flush(thread);
    thread.record.evicting.file = *file;
    if core::mem::replace(&mut thread.marks.evicting_from, charged_to) != charged_to {
        thread.record.evicting.cgroup = Cgroup::of_charge(charged_to).id();
    }
}

#[inline(always)]
pub fn flush(thread: &mut Thread) {
    // Emptied before it is added, so that a snapshot never counts it twice.
    let bytes = core::mem::take(&mut thread.record.evicting.bytes);
    if bytes != 0 {
        book_eviction(&mut thread.record.eviction_key(), bytes);
    }
}

#[inline(never)]
fn evict_from_outside(task: Task, file: &FileId, charged_to: u64, bytes: u64) {
    let is_process = task.class() == Holder::OtherProcess;
    let mut key = EvictionKey {
        reclaimer: if is_process { OUTSIDER } else { BACKGROUND },
        cgroup: Cgroup::of_charge(charged_to).id(),
        file: *file,
    };
    book_eviction(&mut key, bytes);
}

global! {
    fn settle_evictions(batch: *mut CpuEvictions, thread: *mut Thread, is_owner: u32) -> u32 {
        let (on_cpu, thread) = (checked(batch)?, checked(thread)?);
        let pages = Some(on_cpu.close()).filter(|it| *it != 0)?;
        if is_owner == 0 {
            return Some(book_eviction(&raw mut on_cpu.key, bytes(pages)));
        }
        thread.record.evicting.bytes += bytes(pages);
        None
    }

    /// Where there is no room for the file, the cgroup's total still holds.
    fn book_eviction(key: *mut EvictionKey, bytes: u64) -> u32 {
        // A copy on the stack: 6.1 refuses a key that lies in a global function's argument.
        let key = &mut { *checked(key)? };
        let total = entry(&EVICTIONS, Table::Evictions, key).or_else(|| {
            key.file = FileId::default();
            entry(&OTHER_EVICTIONS, Table::OtherEvictions, key)
        });
        add_shared(total?, bytes);
        None
    }

    /// Picks one of the file's mappings by `chance`, so that each is soon known without a search.
    fn note_a_mapper(inode: u64, chance: u32) -> u32 {
        let inode = InodeAt(inode);
        let route = (u64::from(chance) >> 20 | 1 << 12) >> ((chance >> 4) % 13);
        let key = FileKey {
            process: inode.vma(route)?.process()?,
            file: inode.id(),
        };
        add_shared(&mut entry(&FILES, Table::Files, &key)?[column::MAPPED], 1);
        None
    }
}
