//! The lists of bars that split thread time.

use std::cmp::Reverse;

use pagestall_model::{Cause, CpuIn, Queued, units};
use serde_json::{Value, json};

use super::{MAX_NAMED, width};
use crate::summary::{Account, Summary, Threads};

struct Bar {
    /// The class that colours it.
    colour: &'static str,
    label: String,
    about: &'static str,
    ns: u64,
}

fn bar(colour: &'static str, label: &str, about: &'static str, ns: u64) -> Bar {
    Bar {
        colour,
        label: label.to_owned(),
        about,
        ns,
    }
}

/// Those that are not zero, largest first, as shares of `whole`.
fn bars(bars: impl IntoIterator<Item = Bar>, whole: u64) -> Value {
    let mut bars: Vec<_> = bars.into_iter().filter(|bar| bar.ns > 0).collect();
    bars.sort_by_key(|bar| Reverse(bar.ns));
    let view = |bar: Bar| {
        json!({
            "colour": bar.colour,
            "label": bar.label,
            "about": bar.about,
            "width": width(bar.ns, whole),
            "time": units::nanos(bar.ns),
            "share": units::percent(bar.ns, whole),
        })
    };
    bars.into_iter().map(view).collect()
}

fn of_cause((cause, ns): (Cause, u64)) -> Bar {
    bar(cause.key(), cause.key(), cause.meaning(), ns)
}

pub fn budget(all: &Account) -> Value {
    let active = &all.threads.active_ns;
    bars(active.entries().map(of_cause), active.total())
}

pub fn excluded(all: &Account) -> Value {
    let threads = &all.threads;
    let parts = [
        of_cause((Cause::Idle, threads.time_ns[Cause::Idle])),
        bar(
            "idle",
            "parked",
            "open waits, timeouts, joins",
            threads.parked_ns,
        ),
    ];
    bars(parts, threads.time_ns.total())
}

pub fn futex(all: &Account) -> Value {
    bars(
        all.futex_stalls().map(of_cause),
        all.threads.active_ns[Cause::Futex],
    )
}

pub fn cpu(all: &Account) -> Value {
    let part = |(place, ns): (CpuIn, u64)| {
        let (colour, about) = match place {
            CpuIn::User => (Cause::OnCpu, "the program's own code"),
            CpuIn::PageCacheInsert => (Cause::KernelLock, "adding pages"),
            CpuIn::Fault => (Cause::FileFault, "handling page faults"),
            CpuIn::Reclaim => (Cause::Reclaim, "freeing memory"),
            CpuIn::OtherKernel => (Cause::IoUring, "system calls and the rest"),
        };
        bar(colour.key(), place.key(), about, ns)
    };
    let places = all
        .on_cpu_ns
        .known()
        .into_iter()
        .flat_map(|it| it.entries());
    let samples = all
        .samples
        .known()
        .map(|it| units::plural(*it as usize, "sample", "samples"));
    json!({
        "bars": bars(places.map(part), all.threads.active_ns[Cause::OnCpu]),
        "missing": all.on_cpu_ns.why_missing(),
        "samples": samples.unwrap_or_default(),
    })
}

pub fn queued(all: &Account) -> Value {
    let parts = all.queued_after_ns.entries().map(|(key, ns)| {
        let (colour, label) = match key {
            Queued::Plain => ("run_queue", "ordinary work"),
            Queued::WokenFromFault => ("file_fault", "woken from a fault"),
            Queued::PreemptedInFault => ("file_fault", "preempted in a fault"),
            Queued::PreemptedInReclaim => ("reclaim", "preempted in reclaim"),
        };
        bar(colour, label, "", ns)
    });
    bars(parts, all.threads.active_ns[Cause::RunQueue])
}

/// Their preemptors, and the quotas that throttled them.
pub fn preemptors(summary: &Summary) -> Value {
    let named = summary.preemptors.parts.iter().take(MAX_NAMED + 2);
    let named = named.map(|(label, ns)| bar("run_queue", label, "", *ns));
    let throttled = summary
        .quotas
        .iter()
        .take(MAX_NAMED)
        .map(|(cgroup, limit)| {
            let (quota, time) = (limit.quota_cpus, units::nanos(limit.throttled_ns));
            format!(
                "The cgroup {cgroup} has a quota of {quota:.2} CPUs, and was throttled for {time}."
            )
        });
    json!({"bars": bars(named, summary.preemptors.whole), "throttled": Value::from_iter(throttled)})
}

/// One bar made of all the active causes, where `longest` would fill the cell.
pub fn stacked(threads: &Threads, longest: u64) -> Value {
    let part = |(cause, ns): (Cause, u64)| {
        json!({
            "colour": cause.key(),
            "width": width(ns, longest),
            "tip": format!("{}: {}", cause.key(), units::nanos(ns)),
        })
    };
    threads
        .active_ns
        .entries()
        .filter(|(_, ns)| *ns > 0)
        .map(part)
        .collect()
}
