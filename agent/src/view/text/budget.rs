//! The time budget: a bar for each cause, and beside it what lay behind.

use super::page::{Page, bar, shares};
use crate::model::{Attribution, Behind, Cause, CpuIn, Figure, Holder, Process, Queued};
use crate::units::{self, nanos, percent};

pub fn write(page: &mut Page, report: &Attribution, all: &Process) {
    let usage = &all.usage;
    let active = usage.active_ns();
    page.gap();
    page.item(
        "Time",
        &format!(
            "{} active, of {} in all. Set apart: {} idle, {} parked on futexes",
            nanos(active),
            nanos(usage.thread_ns),
            nanos(usage.time_ns[Cause::Idle]),
            nanos(usage.parked_ns())
        ),
    );
    let mut causes = Cause::ALL.map(|cause| (cause, usage.active_in(cause)));
    // Futex waits come last, since they repeat what their wakers were doing.
    causes.sort_by_key(|(cause, ns)| (*cause == Cause::Futex, std::cmp::Reverse(*ns)));
    for (cause, ns) in causes
        .into_iter()
        .filter(|(_, ns)| *ns > 0 && *ns >= active / 200)
    {
        let drawn = bar(units::share(ns, active), 16);
        let lead = format!(
            "  {:<15}{drawn} {:>7} {:>4}  ",
            cause.key(),
            nanos(ns),
            percent(ns, active)
        );
        let details = details(report, all, cause);
        if details.iter().all(String::is_empty) {
            page.line(&lead);
        }
        let blank = " ".repeat(lead.chars().count());
        for (index, detail) in details
            .iter()
            .filter(|detail| !detail.is_empty())
            .enumerate()
        {
            page.indented(if index == 0 { &lead } else { &blank }, detail);
        }
    }
}

fn details(report: &Attribution, all: &Process, cause: Cause) -> Vec<String> {
    let (usage, ns) = (&all.usage, all.usage.active_in(cause));
    let after = |lead: &str, text: String| {
        if text.is_empty() {
            text
        } else {
            format!("{lead}{text}")
        }
    };
    match cause {
        Cause::OnCpu => vec![match usage
            .cpu_split()
            .filter(|_| report.window.sources.has(Figure::CpuSplit))
        {
            Some(split) => after(
                "~ ",
                shares(
                    CpuIn::ALL.map(|place| (cpu_name(place), split[place])),
                    ns,
                    4,
                ),
            ),
            None if report.window.sources.has(Figure::CpuSplit) => {
                "split n/a: too brief to be sampled".to_owned()
            }
            None => "split n/a".to_owned(),
        }],
        Cause::RunQueue => {
            let doing = Queued::ALL[1..]
                .iter()
                .map(|queued| (queued.key().replace('_', " "), usage.queued_ns[*queued]));
            vec![
                after(
                    "behind ",
                    shares(holders(report, all), ns.max(usage.holder_ns.total()), 2),
                ),
                shares(doing, ns, 2),
                throttling(report, all),
            ]
        }
        Cause::Futex => {
            let (behind, _) = usage.futex_split();
            let stalled = Behind::ALL.into_iter().filter(|key| !key.is_parked());
            vec![after(
                "behind ",
                shares(stalled.map(|key| (key.key(), behind[key])), ns, 3),
            )]
        }
        _ => vec![match usage.waits[cause] {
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

/// Who had the CPU, by name; the targets together are "itself".
fn holders(report: &Attribution, all: &Process) -> std::collections::BTreeMap<String, u64> {
    let mut named = std::collections::BTreeMap::new();
    named.insert(
        "itself".to_owned(),
        all.usage.holder_ns[Holder::SameProcess],
    );
    named.insert(
        "no one (idle CPU)".to_owned(),
        all.usage.holder_ns[Holder::IdleCpu],
    );
    for (holder, ns) in report.window.ranked(&all.preempted_by) {
        let name = match holder {
            Some(Process { job: Some(job), .. }) => (*job).to_owned(),
            Some(holder) if holder.target && !report.whole_host => "itself".to_owned(),
            Some(holder) => holder.name.to_string(),
            None => "unseen processes".to_owned(),
        };
        *named.entry(name).or_default() += ns;
    }
    named
}

fn throttling(report: &Attribution, all: &Process) -> String {
    let limit = report
        .window
        .cpu_limit_of(all)
        .filter(|limit| limit.throttled_ns > 0 && !report.whole_host);
    let describe = |limit: &crate::model::CpuGroup| {
        format!(
            "throttled {} by a quota of {:.2} CPUs",
            nanos(limit.throttled_ns),
            limit.quota_cpus
        )
    };
    limit.map(describe).unwrap_or_default()
}
