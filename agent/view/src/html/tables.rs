//! Memory, I/O, processes, threads and files.

use pagestall_model::{Detail, Histogram, units};
use serde_json::{Value, json};

use super::time::stacked;
use super::{MAX_NAMED, bytes, plain, shown, width};
use crate::summary::{self, Amounts, Measured, Shares, Summary, Taken, Threads, not_measured};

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
        let taken = memory_limit
            .taken()
            .into_iter()
            .map(|(kind, amount)| match kind {
                Taken::Private => ("Private memory", "private", "anon_fault", amount),
                Taken::Shared => ("Shared memory and tmpfs", "shared", "kernel_lock", amount),
                Taken::Both => (
                    "Private and shared memory",
                    "private and shared",
                    "anon_fault",
                    amount,
                ),
            });
        let room = (
            "Left for page cache",
            "left for cache",
            "disk_io",
            group.cache_room_bytes,
        );
        let parts = Vec::from_iter(taken.chain([room]));
        let busy = units::count(memory_limit.busy_threads);
        let facts = parts.iter().map(|it| json!([it.0, exact(it.3)])).chain([
            json!([
                format!("Left for each busy thread ({busy} on average)"),
                exact(memory_limit.per_busy_thread_bytes())
            ]),
            json!(["Files mapped, summed over processes", bytes(*mapped)]),
        ]);
        let bar = parts.iter().map(|(_, legend, colour, amount)| {
            json!({"legend": legend, "colour": colour, "width": width(*amount, whole)})
        });
        json!({
            "title": match &group.limited_by {
                Some(cgroup) => format!("{} limit on {cgroup}", units::bytes(whole)),
                None => format!("No cgroup limit; the host has {}", units::bytes(whole)),
            },
            "parts": Value::from_iter(bar),
            "facts": Value::from_iter(facts),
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
        ("Sleeps in faults", timed(&all.fault_waits)),
        ("Voluntary switches", counted(all.voluntary_switches)),
        ("Involuntary switches", counted(all.involuntary_switches)),
        ("Evicted from its files", bytes(all.cache.evicted_bytes)),
        ("Written to disk", bytes(all.block.write_bytes)),
        (
            "Disk requests",
            shown(all.block.requests(), |count| {
                latency(count, all.block.latency.known())
            }),
        ),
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
        facts.extend(times.known().map(|it| (function, timed(it))));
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

fn latency(count: u64, histogram: Option<&Histogram>) -> String {
    match (count, histogram.and_then(summary::latency)) {
        (0, None) => "none".to_owned(),
        (_, None) => format!("{}, not timed", units::count(count as f64)),
        (_, Some(latency)) => format!("{}, {latency}", units::count(count as f64)),
    }
}

fn timed(histogram: &Histogram) -> Value {
    plain(latency(histogram.count(), Some(histogram)))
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
        row["private"] = bytes(process.private_bytes);
        row["inserted"] = bytes(process.cache.inserted_bytes);
        row
    });
    table(rows, MAX_ROWS)
}

pub fn threads(summary: &Summary) -> Value {
    let groups = &summary.all.by_thread_name;
    let longest = groups.first().map_or(0, |(_, it)| it.active_ns.total());
    let rows = groups
        .iter()
        .map(|(name, it)| time_row(name.to_string(), it, longest));
    let mut table = table(rows, MAX_ROWS);
    table["missing"] = summary.why_no_thread_names().map(not_measured).into();
    table
}

pub fn files(summary: &Summary) -> Value {
    let all = &summary.all;
    let rows = all.files.list().iter().map(|file| {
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
    table["more"] = (all.file_count() - all.files.list().len().min(MAX_ROWS)).into();
    let none = "No fault on a file, read into the page cache or eviction was seen";
    table["otherwise"] = match (summary.why_no_files(), summary.detail) {
        (Some(why), _) => not_measured(why),
        (None, Detail::Profiles { .. }) => format!("{none} during the triggered profiles."),
        (None, _) => format!("{none}."),
    }
    .into();
    table["evictors"] = evictors(&all.cache.evicted_by);
    table
}

fn evictors(amounts: &Measured<Amounts>) -> Value {
    let shares = amounts
        .known()
        .map(|it| Shares::of_processes(it).list(MAX_NAMED));
    json!({"text": shares.as_deref().unwrap_or("n/a"), "missing": amounts.why_missing()})
}
