//! Metrics of where a group's thread time goes.

use pagestall_model::{Behind, Cause, Counter, CpuIn, Figure, Preemptor, Queued, seconds};

use super::family::{Family, counter, gauge};
use crate::daemon::series::Detail;
use crate::daemon::totals::GroupView;

type Of = GroupView;

pub const TIME: &[Family<Of>] = &[
    counter::<Of>(
        "pagestall_thread_seconds_total",
        "Thread time by cause, including waits still in progress. Each instant of a thread's life has exactly one cause.",
        |group, out| out.each(Cause::ALL.map(Cause::key), group.usage.time_ns.0.map(seconds)),
    )
    .by(&["cause"])
    .from(Detail::Least),
    counter::<Of>(
        "pagestall_futex_behind_seconds_total",
        "Futex waits that have ended, by what held up the waker. The causes timeout, idle and unknown count as parked time.",
        |group, out| {
            let ns = group.usage.futex_behind_ns.0;
            out.each(Behind::ALL.map(Behind::key), ns.map(seconds));
        },
    )
    .by(&["cause"])
    .from(Detail::Main),
    counter::<Of>(
        "pagestall_futex_convoy_waits_total",
        "Waits for a lock whose holder was held up by page faults.",
        |group, out| out.only(group.usage[Counter::ConvoyWaits]),
    )
    .once_used(),
    counter::<Of>(
        "pagestall_waits_total",
        "Waits started, by cause. For run_queue it counts preemptions.",
        |group, out| {
            for cause in Cause::ALL.into_iter().filter(|it| *it != Cause::OnCpu) {
                out.add([cause.key()], group.usage.waits[cause]);
            }
        },
    )
    .by(&["cause"])
    .once_used(),
    counter::<Of>(
        "pagestall_context_switches_total",
        "Context switches, voluntary and involuntary.",
        |group, out| {
            out.add(["voluntary"], group.usage.voluntary_switches);
            out.add(["involuntary"], group.usage.involuntary_switches);
        },
    )
    .by(&["kind"])
    .once_used(),
    counter::<Of>(
        "pagestall_run_queue_seconds_total",
        "Run-queue time by what the thread had been doing.",
        |group, out| {
            let ns = group.usage.queued_ns.0;
            out.each(Queued::ALL.map(Queued::key), ns.map(seconds));
        },
    )
    .by(&["state"])
    .once_used(),
    counter::<Of>(
        "pagestall_preempted_seconds_total",
        "Run-queue waits that have ended, by the class of the preemptor (the task that ran instead).",
        |group, out| {
            let ns = group.usage.preemptor_ns.0;
            out.each(Preemptor::ALL.map(Preemptor::key), ns.map(seconds));
        },
    )
    .by(&["preemptor"])
    .once_used(),
    counter::<Of>(
        "pagestall_on_cpu_seconds_total",
        "On-CPU time by the code that ran, estimated as samples times the sampling period.",
        |group, out| {
            let period = seconds(out.snapshot.host.sample_period_ns);
            let time = group.usage.samples.0.map(|count| count as f64 * period);
            out.each(CpuIn::ALL.map(CpuIn::key), time);
        },
    )
    .by(&["code"])
    .needs(Figure::CpuSplit)
    .once_used(),
    counter::<Of>(
        "pagestall_executor_seconds_total",
        "Thread time of an async runtime's workers. A worker is recognised from its first sleep in epoll.",
        |group, out| out.only(seconds(group.usage.executor_ns)),
    )
    .once_used(),
    counter::<Of>(
        "pagestall_executor_blocked_seconds_total",
        "Time that an async runtime's workers slept in disk I/O or faults, for groups that have such workers.",
        |group, out| {
            let blocked = seconds(group.usage.executor_blocked_ns);
            out.if_known((group.usage.executor_ns > 0).then_some(blocked));
        },
    ),
    gauge::<Of>(
        "pagestall_processes",
        "Live processes.",
        |group, out| out.only(group.levels.processes),
    )
    .from(Detail::Least),
    gauge::<Of>(
        "pagestall_threads",
        "Threads of the live processes, including threads that exited since the previous collection.",
        |group, out| out.only(group.levels.threads),
    )
    .from(Detail::Least),
    gauge::<Of>(
        "pagestall_convoy_threads",
        "Threads that repeatedly wait on futexes behind page faults.",
        |group, out| out.only(group.levels.convoy_threads),
    )
    .once_used(),
];
