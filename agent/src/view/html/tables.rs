//! Memory, I/O, processes, threads and files.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::time::stacked;
use super::{MAX_NAMED, distinct, measured, missing, plain, rate, who, width};
use crate::model::{Cause, Direction, Figure, Histogram, Process, ProcessId, Usage, Window};
use crate::units;

const MAX_ROWS: usize = 25;
const MAX_CGROUPS: usize = 3;

/// The first rows, and how many were left out.
fn table(rows: impl ExactSizeIterator<Item = Value>, limit: usize) -> Value {
    json!({"more": rows.len().saturating_sub(limit), "rows": Value::from_iter(rows.take(limit))})
}

/// The busiest targets' cgroups. Those under one limit share its room, and come as one.
pub fn memory(window: &Window, targets: &[&Process]) -> Value {
    let limit_of = |process| Some(window.memory_of(process)?.limited_by.as_ref());
    let mut limits = Vec::new();
    for limit in targets.iter().filter_map(|process| limit_of(process)) {
        if !limits.contains(&limit) {
            limits.push(limit);
        }
    }
    let groups = limits.into_iter().filter_map(|limit| {
        let members = || targets.iter().filter(|p| limit_of(p) == Some(limit));
        let cgroups = distinct(members().map(|process| process.cgroup.as_ref()));
        let groups = cgroups.iter().filter_map(|name| window.memory.get(*name));
        let group = groups.min_by_key(|group| group.cache_room_bytes)?;
        let whole = group.limit_bytes.unwrap_or(window.host.memory_bytes);
        let busy = window.busy_threads(group);
        let mapped = members().filter_map(|process| process.mapped_bytes);
        let bytes = |bytes| plain(units::bytes(bytes));
        Some(json!({
            "title": match limit {
                Some(cgroup) => format!("{} limit on {cgroup}", units::bytes(whole)),
                None => format!("No cgroup limit; the host has {}", units::bytes(whole)),
            },
            "private": width(group.private_bytes, whole),
            "room": width(group.cache_room_bytes, whole),
            "facts": [
                ["Private memory", bytes(group.private_bytes)],
                ["Left for page cache", bytes(group.cache_room_bytes)],
                [
                    format!("Left for each busy thread ({} on average)", units::count(busy)),
                    bytes((group.cache_room_bytes as f64 / busy) as u64),
                ],
                [
                    "Files mapped, summed over processes",
                    mapped.reduce(u64::saturating_add)
                        .map_or_else(|| missing("their mappings could not be read"), bytes),
                ],
            ],
        }))
    });
    table(Vec::from_iter(groups).into_iter(), MAX_CGROUPS)
}

/// Pairs of a label and a figure.
pub fn activity(window: &Window, usage: &Usage) -> Value {
    let counted = |n: u64| plain(format!("{} ({})", units::count(n as f64), rate(window, n)));
    let bytes = |figure, bytes| measured(window, figure, units::bytes(bytes));
    let timed = |figure, histogram| measured(window, figure, latency(histogram));
    let functions = &usage.functions;
    let mut facts = vec![
        ("Major faults", counted(usage.major_faults)),
        ("Minor faults", counted(usage.minor_faults)),
        ("Sleeps in faults", plain(latency(&usage.fault_waits))),
        ("Voluntary switches", counted(usage.voluntary_switches)),
        ("Involuntary switches", counted(usage.involuntary_switches)),
        (
            "Evicted from its files",
            bytes(Figure::Evictions, usage.evicted_bytes),
        ),
        (
            "Written to disk",
            bytes(Figure::BlockBytes, usage.block_bytes[Direction::Write]),
        ),
        (
            "Disk requests",
            timed(Figure::BlockLatency, &usage.block_latency),
        ),
    ];
    if window.sources.has(Figure::FaultFunctions) {
        facts.push((
            "handle_mm_fault",
            plain(latency(&functions.handle_mm_fault)),
        ));
        facts.push(("filemap_fault", plain(latency(&functions.filemap_fault))));
    }
    if window.sources.has(Figure::InsertFunction) {
        let (time, races) = (units::nanos(functions.insert_ns), functions.insert_races);
        facts.push((
            "Page-cache insertion",
            plain(format!("{time}, {races} races lost")),
        ));
    }
    let locks = if window.host.per_vma_locks {
        "yes"
    } else {
        "no"
    };
    facts.push(("Per-VMA locks in this kernel", plain(locks.to_owned())));
    json!(facts)
}

fn latency(histogram: &Histogram) -> String {
    match (histogram.mean_seconds(), histogram.quantile_seconds(0.99)) {
        (Some(mean), Some(p99)) => format!(
            "{}, mean {}, p99 ≤ {}",
            units::count(histogram.count() as f64),
            units::seconds(mean),
            units::seconds(p99)
        ),
        _ => "none".to_owned(),
    }
}

fn time_row(name: String, threads: u32, usage: &Usage, longest: u64) -> Value {
    json!({
        "name": name,
        "threads": threads,
        "active": units::nanos(usage.active_ns()),
        "parts": stacked(usage, longest),
        "idle": units::nanos(usage.time_ns[Cause::Idle] + usage.parked_ns()),
        "major": units::count(usage.major_faults as f64),
        "minor": units::count(usage.minor_faults as f64),
    })
}

pub fn processes(window: &Window, targets: &[&Process]) -> Value {
    let active = targets.iter().map(|process| process.usage.active_ns());
    let longest = active.max().unwrap_or(0);
    let rows = targets.iter().map(|process| {
        let usage = &process.usage;
        let mut row = time_row(who(Some(process)), process.threads, usage, longest);
        row["exited"] = process.exited.into();
        row["private"] = units::bytes(process.private_bytes).into();
        row["inserted"] = measured(window, Figure::Inserts, units::bytes(usage.inserted_bytes));
        row
    });
    table(rows, MAX_ROWS)
}

pub fn threads(all: &Process) -> Value {
    let mut groups: Vec<_> = all.by_thread_name.iter().collect();
    groups.sort_by_cached_key(|(_, group)| Reverse(group.usage.active_ns()));
    let longest = groups.first().map_or(0, |(_, g)| g.usage.active_ns());
    let rows = groups.iter();
    let rows = rows.map(|(name, g)| time_row(name.to_string(), g.threads, &g.usage, longest));
    table(rows, MAX_ROWS)
}

pub fn files(window: &Window, all: &Process) -> Value {
    let rows = all.ranked_files().into_iter().map(|(id, used)| {
        let file = window.files.get(&id).cloned().unwrap_or_default();
        let (major, minor) = id.major_minor();
        let tags = [
            (file.code, "code"),
            (file.deleted, "deleted"),
            (file.block_device, "block device"),
        ];
        let counts = &used.counts;
        let bytes = |figure, bytes| measured(window, figure, units::bytes(bytes));
        let of_faults = |text| measured(window, Figure::FaultsByFile, text);
        json!({
            "path": file.path.map_or_else(
                || format!("inode {} on device {major}:{minor}", id.inode),
                |path| path.to_string(),
            ),
            "tags": Value::from_iter(tags.iter().filter(|(is, _)| *is).map(|(_, tag)| *tag)),
            "figures": [
                of_faults(units::count(counts.major_faults as f64)),
                of_faults(units::nanos(counts.wait_ns)),
                bytes(Figure::Inserts, counts.inserted_bytes),
                bytes(Figure::Refaults, counts.refault_bytes),
                bytes(Figure::Evictions, counts.evicted_bytes),
            ],
            "evictors": evictors(window, &used.evicted_by),
        })
    });
    let mut table = table(rows, MAX_ROWS);
    table["evictors"] = evictors(window, &all.evicted_by).into();
    table
}

/// Processes of one name come as one.
fn evictors(window: &Window, amounts: &BTreeMap<ProcessId, u64>) -> String {
    let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (process, bytes) in window.ranked(amounts) {
        let alike = by_name.entry(process.map(|process| &process.name));
        alike.or_default().push((process, bytes));
    }
    let group = |alike: Vec<(Option<&Process>, u64)>| {
        let label = match alike[..] {
            [(Some(first), _), _, ..] => format!("{} × {}", alike.len(), first.name),
            _ => who(alike[0].0),
        };
        (label, alike.iter().map(|(_, bytes)| bytes).sum::<u64>())
    };
    let mut groups: Vec<_> = by_name.into_values().map(group).collect();
    groups.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let whole = amounts.values().sum();
    groups.retain(|(_, bytes)| units::share(*bytes, whole) >= 0.01);
    let share =
        |(label, bytes): &(String, u64)| format!("{label} {}", units::percent(*bytes, whole));
    Vec::from_iter(groups.iter().take(MAX_NAMED).map(share)).join(", ")
}
