//! Block I/O, charged to the thread that submits it.
//!
//! A bio that an I/O limit holds back passes no tracepoint until a kernel worker issues it, and by
//! then it names only its cgroup. Such *deferred* requests are counted and timed by cgroup, and the
//! agent divides them among the cgroup's processes.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::BtfTracePointContext;
use pagestall_ledger::cause::{Direction, Loss};
use pagestall_ledger::classify::fact;
use pagestall_ledger::config::{ABSENT, REQUEST_STRIDE};
use pagestall_ledger::counter::Counter;
use pagestall_ledger::in_flight::{self, Bucket, Request};
use pagestall_ledger::tables::{BlockKey, extra};
use pagestall_ledger::{add, count, latency};

use crate::config::{config, reread};
use crate::global::global;
use crate::kernel::{self, Arguments, Bio, Task};
use crate::maps::{BLOCK, EXTRAS, SWITCHES, Table, add_shared, entry, lose, thread_of, value_mut};

/// How many bios of a request are searched for the one that began it, which front merges move back.
const BIOS_SEARCHED: usize = 8;

#[map]
static REQUESTS: Array<Bucket> = Array::with_max_entries(1, 0);
/// The number of deferred requests, by I/O cgroup and direction.
#[map]
static DEFERRED: HashMap<u64, [u64; Direction::COUNT]> =
    HashMap::with_max_entries(in_flight::DEFERRING_CGROUPS, 0);

/// Counts the bytes of a bio. A bio that an I/O limit delayed is queued by a kernel worker and not
/// by its submitter, so reads and direct writes are also taken from the task's own I/O counters,
/// which snapshots include.
#[btf_tracepoint]
pub fn bio_queue(ctx: BtfTracePointContext) {
    let (bio, task) = (Bio(Arguments(ctx.as_ptr()).pointer::<0>()), Task::current());
    let (Some(direction), Some(thread)) = (bio.direction(), thread_of(task)) else {
        return;
    };
    thread.marks.facts |= fact::SUBMITTED_IO;
    if direction == Direction::Read
        && SWITCHES.get(0).is_some_and(|it| it.in_sampling_period != 0)
        && !bio.is_passed_down()
        && let Some(extras) = entry(&EXTRAS, Table::Extras, &{ thread.record.identity.process })
    {
        add_shared(&mut extras[extra::SAMPLED_READ_BYTES], bio.bytes());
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

/// Starts timing a request. This is the last tracepoint that runs in the submitter's context on
/// every kernel.
#[btf_tracepoint]
pub fn request_start(ctx: BtfTracePointContext) {
    let (bio, task) = (Bio(Arguments(ctx.as_ptr()).pointer::<0>()), Task::current());
    let Some(direction) = bio.direction().filter(|_| bio.bytes() != 0) else {
        return;
    };
    // Buffered writes belong to the thread that writes them out.
    let (process, deferred) = if task.may_issue_deferred_io()
        && (direction == Direction::Read || bio.is_direct_write())
        && let Some(cgroup) = bio.foreign_cgroup(task)
    {
        count_deferred(cgroup, direction as u64);
        (cgroup, direction as u32 + 1)
    } else if let Some(thread) = thread_of(task) {
        count(
            &mut thread.record.counters.block_requests,
            direction as usize,
        );
        (thread.record.identity.process, 0)
    } else {
        return;
    };
    let is_duty_cycled = SWITCHES.get(0).is_some_and(|it| it.is_duty_cycled != 0);
    if is_duty_cycled && !kernel::random().is_multiple_of(REQUEST_STRIDE) {
        return;
    }
    let request = Request {
        weight: if is_duty_cycled {
            REQUEST_STRIDE.into()
        } else {
            1
        },
        key: BlockKey {
            process,
            disk: bio.disk(),
            deferred,
        },
        submitted_at: kernel::now(),
        sector: bio.sector(),
    };
    let address = kernel::address(bio.0);
    if !bucket(address).is_some_and(|it| it.put(address, request, add_and_read)) {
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
        finish_request(kernel::address(bio.0), bio.sector());
        bio = bio.next();
    }
}

global! {
    fn count_deferred(cgroup: u64, direction: u64) -> u32 {
        add_shared(entry(&DEFERRED, Table::Block, &cgroup)?.get_mut(direction as usize)?, 1);
        None
    }

    fn finish_request(bio: u64, sector: u64) -> u32 {
        let request = bucket(bio)?.take(bio, add_and_read)?;
        let now = kernel::now();
        if request.sector != sector || request.is_lost(now) {
            return None;
        }
        let ns = now.saturating_sub(request.submitted_at);
        let totals = entry(&BLOCK, Table::Block, &request.key)?;
        add_shared(&mut totals[latency::bucket(ns)], request.weight);
        add_shared(&mut totals[latency::BUCKETS], ns * request.weight);
        None
    }
}

#[inline(always)]
fn bucket(bio: u64) -> Option<&'static mut Bucket> {
    value_mut(REQUESTS.get_ptr_mut(in_flight::place(bio, config!(settings.request_buckets))))
}

#[inline(always)]
fn add_and_read(word: &mut u64, amount: u64) -> u64 {
    add_shared(word, amount);
    reread(word)
}
