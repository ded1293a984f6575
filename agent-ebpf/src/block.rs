//! Block I/O, charged to the thread that submits it.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use crate::config::config;
use crate::kernel::{self, Arguments, Bio, Task};
use crate::ledger::cause::{Direction, Loss};
use crate::ledger::classify::fact;
use crate::ledger::config::{ABSENT, REQUEST_STRIDE};
use crate::ledger::counter::Counter;
use crate::ledger::tables::{BlockKey, BlockRequest, extra};
use crate::ledger::{add, count, latency};
use crate::maps::{
    BLOCK, EXTRAS, REQUESTS, SWITCHES, Table, add_shared, entry, insert, lose, own, thread_of,
};

/// How far into a request to look for the bio that began it; front merges push it back.
const BIOS_SEARCHED: usize = 8;

/// A bio that an I/O limit held back comes here in a kernel worker. So reads and direct writes are
/// also taken from the task's own counts, which snapshots carry.
#[btf_tracepoint]
pub fn bio_queue(ctx: BtfTracePointContext) {
    let (bio, task) = (Bio(Arguments(ctx.as_ptr()).pointer::<0>()), Task::current());
    let (Some(direction), Some(thread)) = (bio.direction(), thread_of(task)) else {
        return;
    };
    thread.marks.facts |= fact::SUBMITTED_IO;
    if direction == Direction::Read
        && SWITCHES.get(0).is_some_and(|it| it.in_slice != 0)
        && !bio.is_passed_down()
        && let Some(extras) = entry(&EXTRAS, Table::Extras, &{ thread.record.identity.process })
    {
        add_shared(&mut extras[extra::SLICED_READ_BYTES], bio.bytes());
    }
    let task_counts_it = config!(layout.task_read_bytes) != ABSENT
        && (direction == Direction::Read || task.is_kernel_worker() && bio.is_direct_write());
    if task_counts_it || bio.is_passed_down() {
        return;
    }
    add(
        &mut thread.record.counters.block_bytes,
        direction as usize,
        bio.bytes(),
    );
    if direction == Direction::Write && task.is_flusher() {
        thread.add(Counter::WritebackBytes, bio.bytes());
    }
}

/// A bio becomes a request: the last moment at which every kernel is in the submitter's context.
#[btf_tracepoint]
pub fn request_start(ctx: BtfTracePointContext) {
    let bio = Bio(Arguments(ctx.as_ptr()).pointer::<0>());
    let (Some(direction), Some(thread)) = (bio.direction(), thread_of(Task::current())) else {
        return;
    };
    if bio.bytes() == 0 {
        return;
    }
    count(
        &mut thread.record.counters.block_requests,
        direction as usize,
    );
    let is_sliced = SWITCHES.get(0).is_some_and(|it| it.is_sliced != 0);
    if is_sliced && !kernel::random().is_multiple_of(REQUEST_STRIDE) {
        return;
    }
    let request = BlockRequest {
        weight: if is_sliced { REQUEST_STRIDE.into() } else { 1 },
        key: BlockKey {
            process: thread.record.identity.process,
            disk: bio.disk(),
        },
        submitted_at: kernel::now(),
        sector: bio.sector(),
    };
    if !insert(&REQUESTS, Table::Requests, &(bio.0 as u64), &request, 0) {
        lose(Loss::BlockLatency);
    }
}

#[btf_tracepoint]
pub fn request_done(ctx: BtfTracePointContext) {
    let mut bio = Bio::first_of_request(Arguments(ctx.as_ptr()).pointer::<0>());
    // Requests that were merged into this one end with it.
    for _ in 0..BIOS_SEARCHED {
        if bio.0.is_null() {
            return;
        }
        finish(bio);
        bio = bio.next();
    }
}

#[inline(never)]
fn finish(bio: Bio) {
    let key = bio.0 as u64;
    let Some(&mut request) = own(REQUESTS.get_ptr_mut(key)) else {
        return;
    };
    _ = REQUESTS.remove(key);
    if request.sector != bio.sector() {
        return;
    }
    let ns = kernel::now().saturating_sub(request.submitted_at);
    if let Some(totals) = entry(&BLOCK, Table::Block, &request.key) {
        add_shared(&mut totals[latency::bucket(ns)], request.weight);
        add_shared(&mut totals[latency::BUCKETS], ns * request.weight);
    }
}
