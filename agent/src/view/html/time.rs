//! The lists of bars that split thread time.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::{MAX_NAMED, distinct, who, why_missing, width};
use crate::model::{Behind, Cause, CpuIn, Figure, Holder, Process, Queued, Usage, Window};
use crate::units;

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

fn split(parts: impl IntoIterator<Item = Bar>) -> Value {
    let parts = Vec::from_iter(parts);
    let whole = parts.iter().map(|bar| bar.ns).sum();
    bars(parts, whole)
}

fn meaning(cause: Cause) -> &'static str {
    match cause {
        Cause::OnCpu => "running",
        Cause::RunQueue => "waiting for a CPU",
        Cause::FileFault => "asleep in a fault on a file",
        Cause::AnonFault => "asleep in another fault",
        Cause::MmapLock => "address-space lock",
        Cause::Reclaim => "asleep in reclaim",
        Cause::DiskIo => "storage, in a system call",
        Cause::DirtyThrottle => "dirtying pages too fast",
        Cause::IoUring => "waiting on a ring",
        Cause::KernelLock => "another kernel lock",
        Cause::Futex => "held up by a thread",
        Cause::Idle => "sleep, poll, pipe, socket",
        Cause::Other => "not known",
    }
}

pub fn budget(usage: &Usage) -> Value {
    split(Cause::ALL.map(|c| bar(c.key(), c.key(), meaning(c), usage.active_in(c))))
}

pub fn set_apart(usage: &Usage) -> Value {
    let idle = usage.time_ns[Cause::Idle];
    let parts = [
        bar("idle", "idle", meaning(Cause::Idle), idle),
        bar(
            "idle",
            "parked",
            "open waits, timeouts, joins",
            usage.parked_ns(),
        ),
    ];
    bars(parts, usage.time_ns.total())
}

/// Without parked time, like the budget's `futex`.
pub fn futex(usage: &Usage) -> Value {
    let (behind, _) = usage.futex_split();
    let stalled = Behind::ALL.into_iter();
    let stalled = stalled.filter(|key| !key.is_parked());
    split(stalled.map(|key| {
        let about = Cause::ALL.get(usize::from(key)).map_or("", |c| meaning(*c));
        bar(key.key(), key.key(), about, behind[key])
    }))
}

pub fn cpu(window: &Window, usage: &Usage) -> Value {
    let missing = |reason: &str| json!({"bars": [], "missing": reason, "samples": ""});
    if !window.sources.has(Figure::CpuSplit) {
        return missing(why_missing(window, Figure::CpuSplit));
    }
    let Some(time) = usage.cpu_split() else {
        return missing("the threads ran too briefly for a sample to find them");
    };
    let about = |key| match key {
        CpuIn::User => "the program's own code",
        CpuIn::PageCacheInsert => "adding pages",
        CpuIn::Fault => "handling page faults",
        CpuIn::Reclaim => "freeing memory",
        CpuIn::OtherKernel => "system calls and the rest",
    };
    json!({
        "bars": split(CpuIn::ALL.map(|key| bar(key.key(), key.key(), about(key), time[key]))),
        "missing": null,
        "samples": units::plural(usage.samples.total() as usize, "sample", "samples"),
    })
}

pub fn queued(usage: &Usage) -> Value {
    split(Queued::ALL.map(|key| {
        let (colour, label) = match key {
            Queued::Plain => ("run_queue", "ordinary work"),
            Queued::WokenFromFault => ("file_fault", "woken from a fault"),
            Queued::PreemptedInFault => ("file_fault", "preempted in a fault"),
            Queued::PreemptedInReclaim => ("reclaim", "preempted in reclaim"),
        };
        bar(colour, label, "", usage.queued_ns[key])
    }))
}

/// Who had the CPU while the targets were queued, and the quotas that they ran into.
pub fn holders(window: &Window, all: &Process, targets: &[&Process]) -> Value {
    let held = &all.usage.holder_ns;
    let mut others = window.ranked(&all.preempted_by);
    let rest = others.split_off(others.len().min(MAX_NAMED));
    let named = others.into_iter().map(|(process, ns)| (who(process), ns));
    let unnamed = [
        ("its own threads", held[Holder::SameProcess]),
        ("nobody (waking or throttled)", held[Holder::IdleCpu]),
        ("all the rest", rest.iter().map(|(_, ns)| ns).sum()),
    ];
    let parts = named.chain(unnamed.map(|(label, ns)| (label.to_owned(), ns)));
    let mut parts: Vec<_> = parts.collect();
    let whole = held.total().max(parts.iter().map(|(_, ns)| ns).sum());
    parts.retain(|(_, ns)| units::share(*ns, whole) >= 0.01);
    let cgroups = distinct(targets.iter().map(|process| process.cpu_cgroup.as_ref()));
    let throttled = cgroups.into_iter().filter_map(|cgroup| {
        let limit = window.cpu_limits.get(cgroup)?;
        (limit.throttled_periods > 0).then(|| {
            let (quota, time) = (limit.quota_cpus, units::nanos(limit.throttled_ns));
            format!(
                "The cgroup {cgroup} has a quota of {quota:.2} CPUs, and was throttled for {time}."
            )
        })
    });
    json!({
        "bars": bars(parts.iter().map(|(label, ns)| bar("run_queue", label, "", *ns)), whole),
        "throttled": Value::from_iter(throttled),
    })
}

/// One bar made of all the active causes, where `longest` would fill the cell.
pub fn stacked(usage: &Usage, longest: u64) -> Value {
    let parts = Cause::ALL.into_iter().filter(|c| usage.active_in(*c) > 0);
    let part = |cause: Cause| {
        let ns = usage.active_in(cause);
        json!({
            "colour": cause.key(),
            "width": width(ns, longest),
            "tip": format!("{}: {}", cause.key(), units::nanos(ns)),
        })
    };
    parts.map(part).collect()
}
