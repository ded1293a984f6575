//! The rule about waiting for a CPU.

use pagestall_model::{Cause, Counter, Preemptor, Process, ProcessId, Queued, Window};

use super::rule::{Rule, Wording};
use crate::arithmetic::{at_least, scaled};
use crate::case::Case;
use crate::evidence::label;
use crate::paging::thrashes;
use crate::pools::{least_lost_ns, together};
use crate::{Figures, Reason};

pub const STARVED: Rule = Rule {
    // Even rare throttling makes the requests that it hits slow.
    leniency: |case| match starved(case) {
        Some((Reason::Quota, _)) => 5,
        _ => 1,
    },
    ..Rule::new(lost, words)
};

/// The part of a process's run-queue time during which its cgroup was throttled.
pub fn throttled_ns(window: &Window, process: &Process) -> u64 {
    let Some(limit) = window.cpu_limit_of(process) else {
        return 0;
    };
    let members = window
        .processes
        .values()
        .filter(|it| it.cpu_cgroup == process.cpu_cgroup);
    let times =
        members.map(|it| [Cause::OnCpu, Cause::RunQueue].map(|cause| it.usage.time_ns[cause]));
    let [ran, queued] = times.fold([0; 2], |sum, it| [sum[0] + it[0], sum[1] + it[1]]);
    // The kernel counts throttled time once for each CPU, however many threads wait there.
    let of_all =
        scaled(queued, limit.throttled_ns, limit.throttled_ns + ran).max(limit.throttled_ns);
    scaled(process.usage.time_ns[Cause::RunQueue], of_all, queued)
}

/// The processes that preempted it, longest first, leaving out those with its own name and cgroup.
fn neighbours<'a>(case: &Case<'a>) -> Vec<(Option<(ProcessId, &'a Process)>, u64)> {
    let all = case.process.preempted_by.iter();
    let all = all.map(|(id, ns)| (case.window.processes.get(id).map(|it| (*id, it)), *ns));
    let mut all =
        Vec::from_iter(all.filter(|(it, _)| !it.is_some_and(|it| it.1.is_like(case.process))));
    all.sort_by_key(|it| std::cmp::Reverse(it.1));
    all
}

/// The time for which it was preempted by its own threads and like processes, and by all others.
fn preempted_ns(case: &Case) -> (u64, u64) {
    let by_kind = &case.usage.preemptor_ns;
    let named: u64 = case.process.preempted_by.values().sum();
    let alike = match named {
        0 if !case.window.sources.counters.contains(&Counter::SiblingNs) => {
            like_processes_by_cpu_time(case)
        }
        _ => named - neighbours(case).iter().map(|it| it.1).sum::<u64>(),
    };
    // The daemon names no preemptor, and among thousands of processes `attribute` names only some.
    let own = by_kind[Preemptor::SameProcess] + alike.max(case.usage[Counter::SiblingNs]);
    // Waking an idle CPU takes time too, but more CPUs would not help.
    (
        own,
        by_kind
            .total()
            .saturating_sub(own + by_kind[Preemptor::IdleCpu]),
    )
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

fn starved(case: &Case) -> Option<(Reason, u64)> {
    let (usage, ran) = (case.usage, case.time(Cause::OnCpu));
    let throttled = throttled_ns(case.window, case.process);
    if at_least(throttled, 20, usage.active_less_futex_ns())
        && at_least(throttled, 50, case.time(Cause::RunQueue))
    {
        return Some((Reason::Quota, throttled));
    }
    let queued = case
        .time(Cause::RunQueue)
        .saturating_sub(usage.preemptor_ns[Preemptor::IdleCpu]);
    let plain = usage.queued_ns[Queued::Plain].min(queued);
    // If paging keeps the CPUs busy, the run queue is only a symptom.
    let is_paging = thrashes(case) || at_least(case.paging_cpu_ns(), 50, ran);
    if is_paging || !at_least(plain, 30, usage.active_less_futex_ns()) {
        return None;
    }
    // Threads that hand one CPU back and forth wait often, but never long.
    let mean_wait = queued / (usage.voluntary_switches + usage.involuntary_switches).max(1);
    let (own, others) = preempted_ns(case);
    if others > own {
        return (mean_wait >= 200_000).then_some((Reason::Neighbour, plain));
    }
    // A few more threads than CPUs is no stall, unless other CPUs are idle meanwhile.
    let busy: u64 = case
        .window
        .processes
        .values()
        .map(|it| it.usage.time_ns[Cause::OnCpu])
        .sum();
    let idle = (case
        .window
        .duration_ns
        .saturating_mul(case.window.host.cpus.into()))
    .saturating_sub(busy);
    let least = if at_least(idle, 75, case.window.duration_ns) {
        75
    } else {
        150
    };
    (mean_wait >= 1_000_000 && at_least(plain, least, ran))
        .then_some((Reason::Oversubscribed, plain))
}

/// Run-queue time is spread unevenly by chance, so some members of any crowd pass the test. Members
/// that each lost little therefore count only if their whole group is starved in the same way.
fn lost(case: &Case) -> Option<u64> {
    let (reason, lost) = starved(case)?;
    let each = lost / u64::from(case.process.count());
    if !case.is_pooled() || reason == Reason::Quota || each >= least_lost_ns(case.window) {
        return Some(lost);
    }
    let alike = case
        .window
        .processes
        .iter()
        .filter(|(_, it)| it.is_like(case.process));
    let members = Vec::from_iter(alike.map(|(id, _)| *id));
    let group = together(case.window, &members);
    let (of_group, _) = starved(&Case::pooled(case.explained, &members, &group))?;
    (of_group == reason).then_some(lost)
}

fn words(case: &Case, figures: &mut Figures) -> Wording {
    let (reason, queued) = (starved(case).map(|it| it.0), case.time(Cause::RunQueue));
    let mut words = Wording {
        reason,
        summary: format!(
            "{} is short of CPU: its threads are runnable but wait in the run queue.",
            case.who()
        ),
        evidence: format!(
            "Its threads were queued for {} and ran for {}. ",
            figures.nanos("queued_seconds", queued),
            figures.nanos("on_cpu_seconds", case.time(Cause::OnCpu))
        ),
        ..Wording::default()
    };
    let quota = case
        .window
        .cpu_limit_of(case.process)
        .zip(case.process.cpu_cgroup.as_ref());
    if let Some((limit, cgroup)) = quota.filter(|_| reason == Some(Reason::Quota)) {
        let cpus = figures.real("quota_cpus", limit.quota_cpus, 2);
        words.summary = format!(
            "{} is short of CPU: a quota of {cpus} CPUs throttles it.",
            case.who()
        );
        words.evidence += &format!(
            "Its cgroup was throttled in {} periods, for {}: {} of the time that it was runnable.",
            figures.count("throttled_periods", limit.throttled_periods),
            figures.nanos("throttled_seconds", limit.throttled_ns),
            figures.share(
                "throttled_share",
                throttled_ns(case.window, case.process),
                queued + case.time(Cause::OnCpu)
            )
        );
        words.subject = Some(cgroup.clone());
        words.remedy = format!(
            "Raise or remove the quota of {cpus} CPUs on cgroup {cgroup}: `cpu.max` or `cpu.cfs_quota_us`, \
             systemd's CPUQuota, or the container's CPU limit."
        );
    } else if reason == Some(Reason::Oversubscribed) {
        words.evidence += &format!(
            "It was preempted by its own threads for {} of the wait, on a host with {} CPUs.",
            figures.share(
                "own_share",
                preempted_ns(case).0,
                case.usage.preemptor_ns.total()
            ),
            figures.count("cpus", case.window.host.cpus.into())
        );
        let list = case
            .living_pid()
            .map(|pid| format!("; `taskset -cp {pid}` lists those"));
        words.advice = format!(
            "Run no more busy threads than the CPUs that it may use{}.",
            list.unwrap_or_default()
        );
    } else if let Some((Some((id, preemptor)), ns)) = neighbours(case).first() {
        let share = figures.share("neighbour_share", *ns, queued);
        words.evidence += &format!(
            "It was preempted by {} for {share} of the wait.",
            label(preemptor)
        );
        words.culprit = at_least(*ns, 50, queued).then_some(*id);
        words.remedy = match preemptor.job {
            None if preemptor.count() == 1 && !preemptor.exited => {
                format!(
                    "Move {} to other CPUs, or lower its priority: `renice -n 10 -p {}`.",
                    preemptor.name, preemptor.pid
                )
            }
            _ => format!(
                "Keep it off the CPUs that {} uses, with `taskset`.",
                preemptor.name
            ),
        };
    } else {
        words.evidence += "It was preempted by other processes.";
        words.remedy =
            "Move the other work to other CPUs, or lower its priority with `renice`.".to_owned();
    }
    words
}
