//! Reports new cgroups, so that the agent need not search the cgroup tree for them.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::RingBuf;
use aya_ebpf::programs::BtfTracePointContext;
use pagestall_ledger::records::CgroupRecord;

use crate::kernel::{Arguments, Cgroup};

/// If this ring overflows, the agent falls back to searching the tree.
#[map]
static NEW_CGROUPS: RingBuf = RingBuf::with_byte_size(1 << 18, 0);

#[btf_tracepoint]
pub fn new_cgroup(ctx: BtfTracePointContext) {
    if let Some(mut slot) = NEW_CGROUPS.reserve::<CgroupRecord>(0) {
        // SAFETY: the slot holds only integers, and the agent reads none that is not written.
        let record = unsafe { slot.assume_init_mut() };
        Cgroup::describe(Arguments(ctx.as_ptr()).number::<0>(), record);
        slot.submit(0);
    }
}
