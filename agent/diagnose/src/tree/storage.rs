//! Divides the time spent waiting for storage.

use std::sync::Arc;

use pagestall_model::{
    Cause, Counter, Direction, Figure, IoLimit, Job, Process, ProcessId, Usage, What,
};

use super::branch::Branch;
use super::paging::Paging;
use super::part::Part;
use super::slice::{Slice, Slices};
use crate::arithmetic::{at_least, largest, ranked, scaled};
use crate::case::{Case, heaviest_group};
use crate::thresholds::{BULK, FAR_MORE, MOST, NOTABLE, SIZEABLE};
use crate::waits::{Wait, longest_by};

/// The I/O limit that holds it back, if there is one. A limit is enforced in steps, so it can do so
/// well before it is used up. Then most of the wait comes before the requests reach the device.
pub fn reached_limit<'a>(case: &Case<'a>) -> Option<&'a IoLimit> {
    let in_device = case
        .window
        .sources
        .known(Figure::BlockLatency, case.usage.block_latency.sum_ns);
    let waited = Usage::blocked_on_storage(&case.usage.time_ns);
    let least_used = match in_device {
        // A load that comes in bursts is held back at a low average.
        Some(ns) if !at_least(ns, NOTABLE, waited) => SIZEABLE,
        Some(ns) if !at_least(ns, MOST, waited) => MOST,
        _ => BULK,
    };
    let limits = case.process.io_limits.iter();
    limits
        .filter_map(|key| case.window.io_limits.get(key))
        .find(|limit| {
            let allowed = limit.per_second as f64 * limit.watched_ns as f64 / 1e9;
            at_least(limit.used, least_used, allowed as u64)
        })
}

/// Divides `slice`, which is its time in `disk_io` or on a ring, by file.
pub fn divide(case: &Case, paging: &Paging, mut slice: Slice, out: &mut Slices) {
    let waits = Vec::from_iter(case.stalls().filter(|it| it.cause() == slice.cause));
    let mut pieces = Vec::new();
    for (wait, part) in waits.iter().zip(parts(case, &waits)) {
        let piece = Slice {
            wait: Some(Arc::new((*wait).clone())),
            ..slice.take(wait.ns)
        };
        pieces.push((piece, part));
    }
    pieces.push((slice, Part::OtherIo));

    let (usage, all) = (case.usage, case.time(Cause::DiskIo));
    let crowder = crowder(case).map(|it| it.members[0]).map(|id| {
        (
            Part::QueueFilledBy(case.window.processes[&id].name.clone()),
            id,
        )
    });
    // A FUSE or network file system reads no blocks.
    let read = usage.block_bytes[Direction::Read].max(usage.inserted_bytes);
    for (mut piece, part) in pieces {
        let moved = match part {
            Part::Reads(_) => Some(read),
            Part::OtherIo => Some(read + usage.block_bytes[Direction::Write]),
            _ => None,
        };
        let buffered = moved.map_or(0, |it| scaled(piece.ns, usage.inserted_bytes, it));
        paging.refaults(
            piece.take_for(Branch::Paging, paging.part_of_reading(buffered)),
            out,
        );
        let remote = piece
            .take_share(usage[Counter::RemoteNs], all)
            .under(Part::Remote);
        let on_loop = take_event_loops(case, &mut piece);
        let background = piece
            .take_share(usage.background_io_ns, all)
            .under(Part::Background);
        out.add(remote.under(part.clone()));
        for local in [on_loop, background, piece].map(|it| it.under(part.clone())) {
            out.add(match &crowder {
                Some((part, id)) => local.naming(part.clone(), Some(*id)),
                None => local,
            });
        }
    }
}

/// Cuts off the part of a wait for storage that an event loop's threads spent.
pub fn take_event_loops(case: &Case, slice: &mut Slice) -> Slice {
    let all = Usage::blocked_on_storage(&case.usage.time_ns);
    slice
        .take_share(case.usage.executor_blocked_ns, all)
        .under(Part::EventLoop)
}

/// The node for each of `waits`.
fn parts(case: &Case, waits: &[&Wait]) -> Vec<Part> {
    let of = |what| waits.iter().copied().filter(move |it| it.what == what);
    let [synced, read, written] =
        [What::Sync, What::Read, What::Write].map(|it| of(it).map(|it| it.ns).sum::<u64>());
    // A log that is written with O_DIRECT and then synced waits twice for each commit.
    let log = longest_by(of(What::Sync), |it| Some(&it.object));
    let to_log: u64 = of(What::Write)
        .filter(|it| Some(&it.object) == log)
        .map(|it| it.ns)
        .sum();
    let log = log.filter(|_| to_log / FAR_MORE < synced);
    // The kernel must read a page before it can change a part of it.
    let bytes = &case.usage.block_bytes;
    let reads_to_write = at_least(bytes[Direction::Read], MOST, bytes.total())
        && case.usage.inserted_bytes > 0
        && at_least(case.usage.block_latency.sum_ns, SIZEABLE, written)
        && written / FAR_MORE > read + case.time(Cause::FileFault);
    let part = |wait: &&Wait| match (wait.what, wait.object.clone()) {
        (What::Read, file) => Part::Reads(file),
        (What::Write, file) if reads_to_write => Part::ReadsBeforeWrites(file),
        (What::Write, file) if Some(&file) != log => Part::Writes(file),
        (_, file) => Part::Syncs(file),
    };
    waits.iter().map(part).collect()
}

/// A group of like processes that fills the queue of the disk that another waits for.
pub struct Crowder {
    /// The busiest first.
    pub members: Vec<ProcessId>,
    pub disk: u32,
    /// The time that its requests took, or those that the kernel made for it.
    pub ns: u64,
}

/// Finds a group that keeps far more requests in flight on the same disk.
pub fn crowder(case: &Case) -> Option<Crowder> {
    let window = case.window;
    // A wait for the journal makes no request of its own, so the files come first. One on a partition
    // has another device number than the disk.
    let waits = case.process.waited.iter().chain(&case.process.waiting);
    let of_files = waits.filter_map(|(it, waited)| Some((it.file()?.device, waited.ns)));
    let own = case.process.disk_ns.iter().map(|(disk, ns)| (*disk, *ns));
    let disk = largest(of_files.filter(|it| window.disks.contains_key(&it.0)))
        .filter(|disk| {
            window
                .processes
                .values()
                .any(|it| it.disk_ns.contains_key(disk))
        })
        .or_else(|| largest(own))?;
    let own = case.process.disk_ns.get(&disk).copied().unwrap_or(0);

    let others = || {
        window
            .processes
            .iter()
            .filter(|(_, it)| !it.is_like(case.process))
    };
    // The kernel's flushers write what the process that dirties most has written.
    let dirtied = |it: &Process| {
        (it.usage.inserted_bytes).saturating_sub(it.usage.block_bytes[Direction::Read])
    };
    let mut writer = None;
    let mut on_behalf = |id: &ProcessId, process: &Process| match process.job {
        Some(Job::Writeback | Job::Journal) => *writer.get_or_insert_with(|| {
            let all = window.processes.iter().max_by_key(|it| dirtied(it.1));
            let writer = all.filter(|it| at_least(dirtied(it.1), MOST, window.writeback_bytes()));
            *writer.map_or(id, |it| it.0)
        }),
        _ => *id,
    };
    let in_flight =
        others().filter_map(|(id, it)| Some((*it.disk_ns.get(&disk)?, on_behalf(id, it))));
    let (members, ns) = heaviest_group(window, &ranked(in_flight.map(|(ns, id)| (id, ns))))?;
    let process = &window.processes[&members[0]];
    let is_crowding = ns / FAR_MORE >= own && at_least(ns, MOST, window.duration_ns);
    (is_crowding && !process.is_like(case.process)).then_some(Crowder { members, disk, ns })
}
