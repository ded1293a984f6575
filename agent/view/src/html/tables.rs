//! Memory, I/O, processes, threads and files.

use pagestall_model::{Histogram, units};
use serde_json::{Value, json};

use super::time::stacked;
use super::{MAX_NAMED, bytes, plain, shown, width};
use crate::summary::{self, Account, Amounts, Measured, Shares, Summary, Threads};

const MAX_ROWS: usize = 25;
const MAX_LIMITS: usize = 3;

/// The first rows, and how many were left out.
fn table(rows: impl ExactSizeIterator<Item = Value>, limit: usize) -> Value {
    json!({"more": rows.len().saturating_sub(limit), "rows": Value::from_iter(rows.take(limit))})
}

pub fn memory(summary: &Summary) -> Value {
    let memory_limits = summary.memory_limits.iter().map(|(memory_limit, mapped)| {
        let group = memory_limit.group;
        let whole = group.limit_bytes.unwrap_or(summary.host.memory_bytes);
        let exact = |amount| bytes(Measured::Exact(amount));
        let unread = Measured::Missing("their mappings could not be read");
        json!({
            "title": match &group.limited_by {
                Some(cgroup) => format!("{} limit on {cgroup}", units::bytes(whole)),
                None => format!("No cgroup limit; the host has {}", units::bytes(whole)),
            },
            "private": width(group.private_bytes, whole),
            "room": width(group.cache_room_bytes, whole),
            "facts": [
                ["Private memory", exact(group.private_bytes)],
                ["Left for page cache", exact(group.cache_room_bytes)],
                [
                    format!("Left for each busy thread ({} on average)", units::count(memory_limit.busy_threads)),
                    exact(memory_limit.per_busy_thread_bytes()),
                ],
                ["Files mapped, summed over processes", bytes(mapped.map_or(unread, Measured::Exact))],
            ],
        })
    });
    table(memory_limits, MAX_LIMITS)
}

/// Pairs of a label and a figure.
pub fn activity(summary: &Summary) -> Value {
    let all = &summary.all;
    let counted = |count| plain(summary.counted(count));
    let mut facts = vec![
        ("Major faults", counted(all.threads.major_faults)),
        ("Minor faults", counted(all.threads.minor_faults)),
        ("Sleeps in faults", plain(latency(all.fault_waits))),
        ("Voluntary switches", counted(all.voluntary_switches)),
        ("Involuntary switches", counted(all.involuntary_switches)),
        ("Evicted from its files", bytes(all.cache.evicted_bytes)),
        ("Written to disk", bytes(all.block.write_bytes)),
        ("Disk requests", shown(all.block.latency, latency)),
    ];
    if let more @ 1.. = summary.unclaimed_evicted_bytes {
        facts.push((
            "Also evicted from its cgroup, owner unknown",
            plain(units::bytes(more)),
        ));
    }
    for (function, times) in [
        ("handle_mm_fault", &all.handle_mm_fault),
        ("filemap_fault", &all.filemap_fault),
    ] {
        facts.extend(times.known().map(|it| (function, plain(latency(*it)))));
    }
    if let Some(inserts) = all.inserts.known() {
        let text = format!(
            "{}, {} races lost",
            units::nanos(inserts.ns),
            inserts.lost_races
        );
        facts.push(("Page-cache insertion", plain(text)));
    }
    let locks = if summary.host.per_vma_locks {
        "yes"
    } else {
        "no"
    };
    facts.push(("Per-VMA locks in this kernel", plain(locks.to_owned())));
    json!(facts)
}

fn latency(histogram: Histogram) -> String {
    match summary::latency(&histogram) {
        Some(latency) => format!("{}, {latency}", units::count(histogram.count() as f64)),
        None => "none".to_owned(),
    }
}

fn time_row(name: String, threads: &Threads, longest: u64) -> Value {
    json!({
        "name": name,
        "threads": threads.count,
        "active": units::nanos(threads.active_ns.total()),
        "parts": stacked(threads, longest),
        "idle": units::nanos(threads.excluded_ns()),
        "major": units::count(threads.major_faults as f64),
        "minor": units::count(threads.minor_faults as f64),
    })
}

pub fn processes(summary: &Summary) -> Value {
    let first = summary.processes().take(MAX_ROWS);
    let longest = first.map(|it| it.threads.active_ns.total()).max();
    let rows = summary.processes().map(|process| {
        let mut row = time_row(
            process.who.to_string(),
            &process.threads,
            longest.unwrap_or(0),
        );
        row["exited"] = process.exited.into();
        row["private"] = units::bytes(process.private_bytes).into();
        row["inserted"] = bytes(process.cache.inserted_bytes);
        row
    });
    table(rows, MAX_ROWS)
}

pub fn threads(all: &Account) -> Value {
    let groups = &all.by_thread_name;
    let longest = groups.first().map_or(0, |(_, it)| it.active_ns.total());
    let rows = groups
        .iter()
        .map(|(name, it)| time_row(name.to_string(), it, longest));
    table(rows, MAX_ROWS)
}

pub fn files(all: &Account) -> Value {
    let rows = all.files.iter().map(|file| {
        json!({
            "path": file.name(),
            "tags": Value::from_iter(file.tags()),
            "figures": [
                shown(file.major_faults, |faults| units::count(faults as f64)),
                shown(file.wait_ns, units::nanos),
                bytes(file.cache.inserted_bytes),
                bytes(file.cache.refault_bytes),
                bytes(file.cache.evicted_bytes),
            ],
            "evictors": evictors(&file.cache.evicted_by),
        })
    });
    let mut table = table(rows, MAX_ROWS);
    table["more"] = (all.files.len().saturating_sub(MAX_ROWS) + all.dropped_files).into();
    table["evictors"] = evictors(&all.cache.evicted_by).into();
    table
}

fn evictors(amounts: &Measured<Amounts>) -> String {
    let shares = amounts.known().map(Shares::of_processes);
    shares.unwrap_or_default().list(MAX_NAMED)
}
