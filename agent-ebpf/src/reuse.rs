//! Reports each watched page that leaves or enters the page cache. The agent builds the miss ratio
//! curve from these events.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use pagestall_ledger::cause::Loss;
use pagestall_ledger::opaque;
use pagestall_ledger::records::{PAGE_RING_BYTES, PageRecord, page};

use crate::global::global;
use crate::kernel::Cgroup;
use crate::maps::lose;

#[map]
static PAGES: RingBuf = RingBuf::with_byte_size(PAGE_RING_BYTES, 0);

/// The ring holds thousands of pages, so only one event in this many checks how full it is.
const CHECK_EVERY: u32 = 16;

global! {
    fn send_eviction(cgroup: u64, slot: u32, fingerprint: u32) -> u32 {
        send(cgroup, slot, fingerprint, page::EVICTED);
        None
    }

    fn send_insert(charged_to: u64, slot: u32, fingerprint: u32, is_written: u32) -> u32 {
        let kind = if is_written != 0 { page::WRITTEN } else { page::READ };
        send(Cgroup::of_charge(charged_to).id(), slot, fingerprint, kind);
        None
    }
}

#[inline(always)]
fn send(cgroup: u64, slot: u32, fingerprint: u32, kind: u16) {
    let record = PageRecord {
        cgroup,
        fingerprint,
        slot: slot as u16,
        kind,
    };
    let is_filling = slot.is_multiple_of(CHECK_EVERY)
        && PAGES.query(BPF_RB_AVAIL_DATA.into()) > (PAGE_RING_BYTES / 8).into();
    let flags = if is_filling {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    };
    if PAGES
        .output::<PageRecord>(&record, opaque(flags.into()))
        .is_err()
    {
        lose(Loss::MemoryCurve);
    }
}
