//! The time budget: a bar for each cause, with its breakdown beside it.

use std::cmp::Reverse;

use pagestall_model::units::{self, nanos, percent};
use pagestall_model::{Cause, CpuIn, Queued};

use super::page::{Page, bar};
use crate::summary::{Shares, Summary};

pub fn write(page: &mut Page, summary: &Summary) {
    let threads = &summary.all.threads;
    let active = threads.active_ns.total();
    page.gap();
    page.item(
        "Time",
        &format!(
            "{} active, of {} thread time. Excluded: {} idle, {} parked on futexes",
            nanos(active),
            nanos(threads.thread_ns),
            nanos(threads.time_ns[Cause::Idle]),
            nanos(threads.parked_ns)
        ),
    );
    let excluded = summary.stalls().filter(|it| it.is_excluded());
    if let ns @ 1.. = excluded
        .map(|it| it.ns)
        .sum::<u64>()
        .min(threads.excluded_ns())
    {
        page.item(
            "",
            &format!(
                "About {} of the excluded time was stalls: see \"Waited for\"",
                nanos(ns)
            ),
        );
    }
    let mut causes = Vec::from_iter(threads.active_ns.entries());
    causes.retain(|(_, ns)| *ns > 0 && *ns >= active / 200);
    // Futex waits come last, since they repeat what their wakers were doing.
    causes.sort_by_key(|(cause, ns)| (*cause == Cause::Futex, Reverse(*ns)));
    for (cause, ns) in causes {
        let drawn = bar(units::share(ns, active), 16);
        let (key, time, share) = (cause.key(), nanos(ns), percent(ns, active));
        let lead = format!("  {key:<15}{drawn} {time:>7} {share:>4}  ");
        let mut details = details(summary, cause, ns);
        details.retain(|detail| !detail.is_empty());
        if details.is_empty() {
            page.line(&lead);
        }
        let blank = " ".repeat(lead.chars().count());
        for (index, detail) in details.iter().enumerate() {
            page.indented(if index == 0 { &lead } else { &blank }, detail);
        }
    }
}

fn details(summary: &Summary, cause: Cause, ns: u64) -> Vec<String> {
    let all = &summary.all;
    let after = |lead: &str, shares: &Shares, most| match &shares.parts[..] {
        [] => String::new(),
        _ => format!("{lead}{}", shares.list(most)),
    };
    match cause {
        Cause::OnCpu => vec![match all.on_cpu_ns.known() {
            Some(split) => {
                let places = split.entries().map(|(place, ns)| (cpu_name(place), ns));
                after("~ ", &Shares::of(places, ns), 4)
            }
            None if all.samples.known().is_some() => "split n/a: too brief to be sampled".into(),
            None => "split n/a".into(),
        }],
        Cause::RunQueue => {
            let doing = all
                .queued_after_ns
                .entries()
                .filter(|it| it.0 != Queued::Plain);
            let doing = doing.map(|(queued, ns)| (queued.key().replace('_', " "), ns));
            let quota = summary.quotas.first().filter(|_| !summary.whole_host);
            let throttled = quota.map(|(_, quota)| {
                let (time, cpus) = (nanos(quota.throttled_ns), quota.quota_cpus);
                format!("throttled {time} by a quota of {cpus:.2} CPUs")
            });
            vec![
                after("preempted by ", &summary.preemptors, 2),
                Shares::of(doing, ns).list(2),
                throttled.unwrap_or_default(),
            ]
        }
        Cause::Futex => {
            let behind = all.futex_stalls().map(|(cause, ns)| (cause.key(), ns));
            vec![after("waker in ", &Shares::of(behind, ns), 3)]
        }
        _ => vec![match all.waits[cause] {
            0 => String::new(),
            1 => "1 wait".to_owned(),
            waits => format!(
                "{} waits of {} on average",
                units::count(waits as f64),
                nanos(ns / waits)
            ),
        }],
    }
}

fn cpu_name(place: CpuIn) -> &'static str {
    match place {
        CpuIn::PageCacheInsert => "cache insert",
        CpuIn::OtherKernel => "kernel",
        _ => place.key(),
    }
}
