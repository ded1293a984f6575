//! Divides the time spent waiting for a CPU.

use pagestall_model::{Cause, Counter, Name, Preemptor, Process, ProcessId, Queued, Window};

use super::branch::Branch;
use super::paging::Paging;
use super::part::Part;
use super::slice::{Slice, Slices};
use crate::arithmetic::{at_least, ranked, scaled};
use crate::case::{Case, heaviest_group};
use crate::thresholds::{
    HAND_OVER_NS, JUDGED_NS, LONG_WAIT_NS, MOST, NOTABLE, OVERSUBSCRIBED_PERCENT, SLOW_WAKE_NS,
};

/// What ran instead.
enum Behind {
    Nobody,
    Own,
    Other(Option<ProcessId>),
}

/// `group_mean_ns` is the mean run-queue time of the processes that are like it.
pub fn divide(
    case: &Case,
    paging: &Paging,
    group_mean_ns: u64,
    mut slice: Slice,
    out: &mut Slices,
) {
    let usage = case.usage;
    if let Some(cgroup) = &case.process.cpu_cgroup {
        let throttled = slice.take(throttled_ns(case.window, case.process));
        out.add(throttled.under(Part::Quota(cgroup.clone())));
    }
    // A wait for a CPU that interrupts or follows a fault makes the fault longer.
    let (unthrottled, all) = (slice.ns, case.time(Cause::RunQueue));
    let mut after = |doing| {
        slice.take_for(
            Branch::Paging,
            scaled(usage.queued_ns[doing], unthrottled, all),
        )
    };
    let mut woken = after(Queued::WokenFromFault);
    let (on_files, others) = (case.time(Cause::FileFault), case.time(Cause::AnonFault));
    paging.asleep_in_anonymous_faults(woken.take_share(others, on_files + others), out);
    paging.reading(woken, true, out);
    paging.in_faults(after(Queued::PreemptedInFault), out);
    paging.reclaim(after(Queued::PreemptedInReclaim), out);

    // Threads that hand one CPU back and forth wait often, but never long. A mean can hide long waits
    // among many brief ones, so those that the ledger counted as long always count.
    let switches = (usage.voluntary_switches + usage.involuntary_switches).max(1);
    let mean_ns = unthrottled.saturating_sub(usage.preemptor_ns[Preemptor::IdleCpu]) / switches;
    let long_ns = usage[Counter::LongQueueNs].saturating_sub(all - unthrottled);
    // Thousands of processes that each lose a moment add up to much, though none of them is short of CPU.
    let each_ns = unthrottled / u64::from(case.process.count());
    let is_noticeable = group_mean_ns >= LONG_WAIT_NS
        || at_least(each_ns, NOTABLE, case.window.duration_ns.min(JUDGED_NS));
    let slow = |ns, least_mean_ns| match mean_ns >= least_mean_ns {
        _ if !is_noticeable => 0,
        true => ns,
        false => scaled(ns, long_ns, unthrottled),
    };
    let mut pieces = slice.divide(preemptors(case));
    // Only a wait that has ended has a preemptor.
    pieces.push((Behind::Other(None), slice));
    let clients = clients(case);
    for (behind, mut piece) in pieces {
        match behind {
            Behind::Nobody => {}
            Behind::Other(id) => out.add(behind_other(
                case,
                piece.take(slow(piece.ns, SLOW_WAKE_NS)),
                id,
                &clients,
            )),
            Behind::Own => {
                let mut slow_ns = slow(piece.ns, SLOW_WAKE_NS);
                for (mask, ns) in &case.process.confined_ns {
                    let confined = piece.take(slow_ns.min(*ns));
                    slow_ns -= confined.ns;
                    out.add(confined.under(Part::Affinity(mask.clone())));
                }
                let is_crowded = at_least(
                    slow(piece.ns, HAND_OVER_NS),
                    OVERSUBSCRIBED_PERCENT,
                    case.time(Cause::OnCpu),
                );
                paging.on_cpu(
                    piece
                        .take(paging.part_of_cpu(piece.ns))
                        .under(Part::OwnPaging),
                    out,
                );
                let part = if is_crowded {
                    Part::OwnThreads
                } else {
                    Part::FewMoreThreads
                };
                out.add(piece.take(slow(piece.ns, HAND_OVER_NS)).under(part));
            }
        }
        out.add(piece.under(Part::HandOvers));
    }
}

/// The like processes that end most of its waits for work.
fn clients(case: &Case) -> Vec<ProcessId> {
    let idle = case
        .explained
        .stacks_of(case.members[0])
        .filter(|it| it.1.is_idle);
    let wakers = ranked(idle.map(|(stack, _)| (stack.awaited.holder, stack.count)));
    let all = wakers.iter().map(|it| it.1).sum();
    let known = Vec::from_iter(
        wakers
            .iter()
            .filter_map(|(id, count)| Some(((*id)?, *count))),
    );
    let group = heaviest_group(case.window, &known).filter(|it| at_least(it.1, MOST, all));
    group.map(|it| it.0).unwrap_or_default()
}

fn behind_other(case: &Case, slice: Slice, id: Option<ProcessId>, clients: &[ProcessId]) -> Slice {
    let Some(other) = id.and_then(|it| case.window.processes.get(&it)) else {
        return slice.under(Part::OtherProcesses);
    };
    let name = Name::new(other.group_name());
    if is_watcher(case.window, other) {
        slice.under(Part::Watcher)
    } else if id.is_some_and(|it| clients.contains(&it)) {
        slice.naming(Part::Client(name), id)
    } else {
        slice
            .under(Part::OtherProcesses)
            .naming(Part::Preemptor(name), id)
    }
}

/// Whether it took the measurements. The oldest saved files show that only by its name.
fn is_watcher(window: &Window, process: &Process) -> bool {
    process.watcher
        || process.name.bytes() == b"pagestall" && !window.processes.values().any(|it| it.watcher)
}

/// The run-queue waits that ended, by what ran instead.
fn preemptors(case: &Case) -> Vec<(Behind, u64)> {
    let (by_kind, named) = (&case.usage.preemptor_ns, &case.process.preempted_by);
    let is_alike = |id| (case.window.processes.get(id)).is_some_and(|it| it.is_like(case.process));
    let (alike, others): (Vec<_>, Vec<_>) = named.iter().partition(|it| is_alike(it.0));
    let sum = |all: &[(_, &u64)]| all.iter().map(|it| it.1).sum::<u64>();
    let is_counted = case.window.sources.counters.contains(&Counter::SiblingNs);
    let alike = match named.is_empty() && !is_counted {
        true => like_processes_by_cpu_time(case),
        // The daemon names no preemptor, and among thousands of processes `attribute` names only some.
        false => sum(&alike).max(case.usage[Counter::SiblingNs]),
    };
    let (own, nobody) = (
        by_kind[Preemptor::SameProcess] + alike,
        by_kind[Preemptor::IdleCpu],
    );
    let unnamed = by_kind.total().saturating_sub(own + nobody + sum(&others));
    let rest = [
        (Behind::Own, own),
        (Behind::Nobody, nobody),
        (Behind::Other(None), unnamed),
    ];
    let others = others
        .into_iter()
        .map(|(id, ns)| (Behind::Other(Some(*id)), *ns));
    others.chain(rest).collect()
}

/// Estimates the time preempted by like processes from their share of the host's CPU time. This is
/// for records of older releases, which neither name nor count them.
fn like_processes_by_cpu_time(case: &Case) -> u64 {
    let (mut alike, mut largest, mut others) = (0, 0, 0);
    for process in case.window.processes.values().filter(|it| it.job.is_none()) {
        let ran = process.usage.time_ns[Cause::OnCpu];
        if process.is_like(case.process) {
            alike += ran;
            largest = largest.max(ran / u64::from(process.count()));
        } else {
            others += ran;
        }
    }
    // Leave out the largest, which stands for the process itself.
    alike -= largest;
    scaled(
        case.usage.preemptor_ns[Preemptor::OtherProcess],
        alike,
        alike + others,
    )
}

/// The part of a process's run-queue time during which its cgroup was throttled.
pub fn throttled_ns(window: &Window, process: &Process) -> u64 {
    let Some(limit) = window
        .cpu_limit_of(process)
        .filter(|it| it.throttled_ns > 0)
    else {
        return 0;
    };
    let members = (window.processes.values()).filter(|it| it.cpu_cgroup == process.cpu_cgroup);
    let times =
        members.map(|it| [Cause::OnCpu, Cause::RunQueue].map(|cause| it.usage.time_ns[cause]));
    let [ran, queued] = times.fold([0; 2], |sum, it| [sum[0] + it[0], sum[1] + it[1]]);
    // The kernel counts throttled time once for each CPU, however many threads wait there.
    let of_all =
        scaled(queued, limit.throttled_ns, limit.throttled_ns + ran).max(limit.throttled_ns);
    scaled(process.usage.time_ns[Cause::RunQueue], of_all, queued)
}
