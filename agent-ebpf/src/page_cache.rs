//! Folios that enter and leave the page cache.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use crate::config::config;
use crate::files;
use crate::kernel::{Arguments, Folio, Task};
use crate::ledger::cause::{Holder, Loss};
use crate::ledger::counter::Counter;
use crate::ledger::tables::{BACKGROUND, FileId, FileKey, OUTSIDER, batch, column};
use crate::ledger::thread::Thread;
use crate::ledger::{count, refault};
use crate::maps::{EVICTED, FILES, SWITCHES, add_shared, entry, own, thread_of};

#[btf_tracepoint]
pub fn insert(ctx: BtfTracePointContext) {
    let folio = Folio(Arguments(ctx.as_ptr()).pointer::<0>());
    let Some(thread) = thread_of(Task::current()) else {
        return;
    };
    let Some(inode) = folio.inode() else { return };
    let (file, order) = (inode.id(), folio.order());
    count(&mut thread.record.counters.folios, order);
    files::open::<{ batch::INSERTS }>(thread, inode, file)[0] += bytes(1 << order);

    let mut pages = 0;
    visit_watched(folio, file, order, |slot, fingerprint, weight| {
        if *slot == fingerprint {
            *slot = 0;
            pages += weight;
        }
    });
    if pages != 0
        && SWITCHES
            .get(0)
            .is_some_and(|switches| switches.exact_refaults == 0)
    {
        count_refault(thread, pages);
    }
}

/// Books part of the insert just made as a refault.
#[inline(always)]
pub fn count_refault(thread: &mut Thread, pages: u64) {
    thread.add(Counter::RefaultBytes, bytes(pages));
    thread.record.batches[batch::INSERTS].values[1] += bytes(pages);
}

#[btf_tracepoint]
pub fn evict(ctx: BtfTracePointContext) {
    let task = Task::current();
    // Truncation, invalidation and fadvise also come here, but are not pressure.
    if !task.is_reclaiming() {
        return;
    }
    let folio = Folio(Arguments(ctx.as_ptr()).pointer::<0>());
    let Some(inode) = folio.inode() else { return };
    let (file, order) = (inode.id(), folio.order());
    match thread_of(task) {
        Some(thread) => {
            files::open::<{ batch::EVICTIONS }>(thread, inode, file)[0] += bytes(1 << order)
        }
        None => evict_from_outside(task, &file, bytes(1 << order)),
    }
    visit_watched(folio, file, order, |slot, fingerprint, _| {
        *slot = fingerprint
    });
}

#[inline(never)]
fn evict_from_outside(task: Task, file: &FileId, bytes: u64) {
    let process = if task.class() == Holder::OtherProcess {
        OUTSIDER
    } else {
        BACKGROUND
    };
    if let Some(totals) = entry(
        &FILES,
        &FileKey {
            process,
            file: *file,
        },
        Loss::Files,
    ) {
        add_shared(&mut totals[column::EVICTED], bytes);
    }
}

/// Calls `visit` with the slot, the fingerprint and the weight of each watched page in `folio`.
#[inline(always)]
fn visit_watched(
    folio: Folio,
    file: FileId,
    order: usize,
    mut visit: impl FnMut(&mut u32, u32, u64),
) {
    let (digest, index, pages) = (file.digest(), folio.index(), 1 << order);
    let (runs, weight) = refault::runs_and_weight(pages);
    for nth in 0..runs {
        // The kernel rounds an array's elements up to eight bytes, so each holds two slots.
        if let Some(page) = refault::watched(digest, index, pages, nth)
            && let Some(pair) = own(EVICTED.get_ptr_mut(page.slot / 2))
        {
            visit(&mut pair[page.slot as usize % 2], page.fingerprint, weight);
        }
    }
}

#[inline(always)]
fn bytes(pages: u64) -> u64 {
    pages << config!(settings.page_shift)
}
