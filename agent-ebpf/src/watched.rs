//! Keeps the sample of evicted pages, which shows the refaults that the kernel does not count. See
//! [`refault`].

use pagestall_ledger::classify::call;
use pagestall_ledger::refault::{self, STRIDE, Watched};

use crate::global::global;
use crate::kernel::{Folio, Inode, InodeAt, Task};
use crate::maps::{EVICTED, SWITCHES, value_mut};
use crate::reuse;

/// How many runs are searched for shadow entries at once. A random reader's file is then mostly covered
/// once it has reread a sixteenth of it.
const RUNS_AHEAD: u64 = 16;

/// Calls `visit` for each watched page in `folio`, with the page's slot in [`EVICTED`] and the
/// number of pages that it represents.
#[inline(always)]
pub fn visit(
    folio: Folio,
    digest: u64,
    order: usize,
    mut visit: impl FnMut(&mut u32, Watched, u64),
) {
    let (index, pages) = (folio.index(), 1 << order);
    let (runs, weight) = refault::runs_and_weight(pages);
    for nth in 0..runs {
        if let Some(page) = refault::watched(digest, index, pages, nth)
            && let Some(slot) = slot_of(page)
        {
            visit(slot, page, weight);
        }
    }
}

#[inline(always)]
fn slot_of(page: Watched) -> Option<&'static mut u32> {
    // The kernel rounds an array's elements up to eight bytes, so each holds two slots.
    Some(&mut value_mut(EVICTED.get_ptr_mut(page.slot / 2))?[page.slot as usize % 2])
}

/// Notes the insert of `folio`. Returns the number of pages that are represented by those of its
/// watched pages that have returned after an eviction.
#[inline(always)]
pub fn note_insert(folio: Folio, inode: Inode, digest: u64, order: usize) -> u32 {
    let (index, pages) = (folio.index(), 1 << order);
    if pages < STRIDE && refault::watched(digest, index, pages, 0).is_none() {
        return 0;
    }
    note_runs(inode.at().0, digest, index, pages, folio.charged_to())
}

global! {
    fn note_runs(inode: u64, digest: u64, index: u64, pages: u64, charged_to: u64) -> u32 {
        let task = Task::current();
        let is_written = task.entry().call() == call::WRITE || InodeAt(inode).is_locked_by(task);
        let (runs, weight) = refault::runs_and_weight(pages);
        let mut returned = 0;
        for nth in 0..refault::MAX_RUNS {
            if nth >= runs {
                break;
            }
            let start = index + nth * STRIDE;
            returned += note_page(digest, start, charged_to, is_written.into());
            look_ahead(inode, digest, start + pages.max(STRIDE));
        }
        Some(returned * weight as u32)
    }

    /// Notes the insert of the watched page in the run that holds `index`. Returns one if it has
    /// returned after an eviction.
    fn note_page(digest: u64, index: u64, charged_to: u64, is_written: u32) -> u32 {
        let page = refault::of_run(digest, index).1;
        reuse::send_insert(charged_to, page.slot, page.fingerprint, is_written);
        let slot = slot_of(page)?;
        if is_written != 0 {
            page.note_write(slot);
            return None;
        }
        Some(page.note_read(slot, SWITCHES.get(0)?.is_duty_cycled != 0).into())
    }

    /// A page's own shadow entry is gone by the time of the hook, but those of later pages are not.
    /// From them the sample learns of evictions that it did not see, such as those from before the
    /// probes were attached. It looks beyond the run that holds `index` only if it was behind there.
    fn look_ahead(inode: u64, digest: u64, index: u64) -> u32 {
        if add_if_evicted(inode, digest, index) != 0 {
            for nth in 1..RUNS_AHEAD {
                add_if_evicted(inode, digest, index + nth * STRIDE);
            }
        }
        None
    }

    /// Adds the watched page in the run that holds `index` to the sample, if it has a shadow entry.
    /// Returns one if that was news.
    fn add_if_evicted(inode: u64, digest: u64, index: u64) -> u32 {
        let (index, page) = refault::of_run(digest, index);
        let slot = slot_of(page)?;
        if *slot == page.fingerprint || !InodeAt(inode).has_shadow(index) {
            return None;
        }
        *slot = page.fingerprint;
        Some(1)
    }
}
