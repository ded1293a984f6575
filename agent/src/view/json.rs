//! The JSON report. Its keys are a promise: add to them, never rename.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Map, Value, json};

use crate::model::{
    Attribution, Behind, Cause, Counter, CpuIn, Direction, FaultKind, Figure, FileId, FileUsage,
    Finding, Histogram, Holder, Loss, Name, Process, ProcessId, Queued, Window, seconds,
};

/// A process lists at most this many files; `files_omitted` counts the rest.
const MAX_FILES: usize = 1000;

/// Indented JSON with a final newline. Also escapes what JSON allows but a terminal obeys.
pub fn to_text(value: &Value) -> String {
    let mut text = String::new();
    for c in format!("{value:#}\n").chars() {
        if c != '\n' && Name::is_unsafe(c) {
            _ = write!(text, "\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}

pub fn attribution(report: &Attribution, verdict: &str) -> Value {
    let window = &report.window;
    let sources = &window.sources;
    let mut estimated = vec!["futex_behind", "preempted_by"];
    let sampled = Figure::ALL
        .into_iter()
        .filter(|figure| sources.is_sampled(*figure));
    estimated.extend(sampled.map(Figure::key));
    if sources.is_sampled(Figure::Refaults) {
        estimated.push("files.refault_bytes");
    }
    if sources.has(Figure::Evictions) {
        estimated.extend([
            "page_cache.evicted_bytes",
            "evicted_by",
            "files.evicted_bytes",
            "files.evicted_by",
        ]);
    }
    let busy_threads = busy_threads(window);
    json!({
        "schema": 1,
        "window_seconds": window.seconds(),
        "complete": report.window.is_complete(),
        "verdict": verdict,
        "findings": list(&report.findings, |found| finding(window, found)),
        "processes": list(report.ranked(), |(_, target)| entry(window, target, &busy_threads)),
        "host": {
            "cpus": window.host.cpus,
            "memory_bytes": window.host.memory_bytes,
            "per_vma_locks": window.host.per_vma_locks,
            "writeback_bytes": sources.known(Figure::BlockBytes, window.writeback_bytes()),
        },
        "losses": object(
            Loss::ALL.into_iter().filter(|loss| *loss != Loss::Switches),
            |loss| (loss.key(), window.losses[loss].into()),
        ),
        "repaired_switches": window.losses[Loss::Switches],
        "reconciliation": list(&report.checks, |check| json!({
            "figure": check.figure, "ledger": check.ledger, "proc": check.kernel, "agrees": check.agrees,
        })),
        "estimated": estimated,
        "sources": object(&sources.0, |(figure, source)| (figure.key(), source.key().into())),
        "unavailable": object(
            Figure::ALL.into_iter().filter(|figure| !sources.has(*figure)),
            |figure| (figure.key(), sources.why_missing(figure).into()),
        ),
        "stacks": report.stacks.as_ref().map(|stacks| json!({"cut_short": stacks.cut_short})),
    })
}

/// One entry of `processes`.
pub fn process(window: &Window, process: &Process) -> Value {
    entry(window, process, &busy_threads(window))
}

/// By cgroup. Each takes a pass over all processes, so it is not worked out for each of them.
fn busy_threads(window: &Window) -> BTreeMap<&Name, f64> {
    window
        .memory
        .iter()
        .map(|(path, group)| (path, window.busy_threads(group)))
        .collect()
}

fn entry(window: &Window, process: &Process, busy_threads: &BTreeMap<&Name, f64>) -> Value {
    let busy = process
        .cgroup
        .as_ref()
        .and_then(|path| busy_threads.get(path));
    let (usage, sources) = (&process.usage, &window.sources);
    let (behind, pending) = usage.futex_split();
    let mut futex_behind = times(Behind::ALL, Behind::key, |key| behind[key]);
    futex_behind["pending"] = seconds(pending).into();
    let folios = (0..).zip(usage.folios.0).filter(|(_, count)| *count > 0);
    let functions = &usage.functions;
    let files = process.ranked_files();
    let mut thread_groups: Vec<_> = process.by_thread_name.iter().collect();
    thread_groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.usage.active_ns()));
    json!({
        "pid": process.pid,
        "name": process.name.text(),
        "job": process.job,
        "cgroup": process.cgroup.as_ref().map(Name::text),
        "exited": process.exited,
        "thread_seconds": seconds(usage.thread_ns),
        "seconds": times(Cause::ALL, Cause::key, |cause| usage.time_ns[cause]),
        "parked_seconds": seconds(usage.parked_ns()),
        "waits": object(&Cause::ALL[1..], |cause| (cause.key(), usage.waits[*cause].into())),
        "context_switches": {"voluntary": usage.voluntary_switches, "involuntary": usage.involuntary_switches},
        "faults": {
            "major": usage.major_faults,
            "minor": usage.minor_faults,
            "file": sources.known(Figure::FileFaults, usage.faults[FaultKind::File]),
            "anon": sources.known(Figure::AnonFaults, usage.faults[FaultKind::Anon]),
            "unknown": sources.known(Figure::FileFaults, usage.faults[FaultKind::Unknown]),
        },
        "fault_wait_latency": histogram(&usage.fault_waits),
        "page_cache": {
            "inserted_bytes": sources.known(Figure::Inserts, usage.inserted_bytes),
            "evicted_bytes": sources.known(Figure::Evictions, usage.evicted_bytes),
            "refault_bytes": sources.known(Figure::Refaults, usage[Counter::RefaultBytes]),
            "inserted_folios": sources.known(Figure::Inserts, list(folios, |(order, count): (u32, u64)| {
                let size = window.host.page_bytes << order;
                json!({"folio_bytes": size, "folios": count, "bytes": size * count})
            })),
        },
        "block_io": {
            "read_bytes": sources.known(Figure::BlockBytes, usage.block_bytes[Direction::Read]),
            "write_bytes": sources.known(Figure::BlockBytes, usage.block_bytes[Direction::Write]),
            "writeback_bytes": sources.known(Figure::BlockBytes, usage[Counter::WritebackBytes]),
            "read_requests": sources.known(Figure::BlockLatency, usage.block_requests[Direction::Read]),
            "write_requests": sources.known(Figure::BlockLatency, usage.block_requests[Direction::Write]),
            "latency": sources.known(Figure::BlockLatency, histogram(&usage.block_latency)),
        },
        "futex_behind": futex_behind,
        "on_cpu_in": usage.cpu_split().filter(|_| sources.has(Figure::CpuSplit))
            .map(|split| times(CpuIn::ALL, CpuIn::key, |key| split[key])),
        "on_cpu_samples": sources.known(Figure::CpuSplit, usage.samples.total()),
        "run_queue_after": times(Queued::ALL, Queued::key, |key| usage.queued_ns[key]),
        "run_queue_behind": times(Holder::ALL, Holder::key, |key| usage.holder_ns[key]),
        "preempted_by": others(window, &process.preempted_by, "seconds", |ns| seconds(ns).into()),
        "cpu_limit": window.cpu_limit_of(process).map(|limit| json!({
            "cgroup": process.cpu_cgroup.as_ref().map(Name::text),
            "quota_cpus": limit.quota_cpus,
            "throttled_seconds": seconds(limit.throttled_ns),
            "throttled_periods": limit.throttled_periods,
        })),
        "memory": {
            "private_bytes": process.private_bytes,
            "mapped_bytes": process.mapped_bytes,
            "cgroup": window.memory_of(process).map(|group| json!({
                "limit_bytes": group.limit_bytes,
                "private_bytes": group.private_bytes,
                "cache_room_bytes": group.cache_room_bytes,
                "cache_room_per_busy_thread_bytes": busy.map(|busy| (group.cache_room_bytes as f64 / busy) as u64),
                "refault_bytes": group.refault_bytes,
            })),
        },
        "evicted_by": sources.known(Figure::Evictions, others(window, &process.evicted_by, "bytes", Value::from)),
        "files": list(files.iter().take(MAX_FILES), |(id, used)| file(window, *id, used)),
        "files_omitted": files.len().saturating_sub(MAX_FILES),
        "threads": list(thread_groups, |(name, group)| json!({
            "name": name.text(),
            "count": group.threads,
            "thread_seconds": seconds(group.usage.thread_ns),
            "seconds": times(Cause::ALL, Cause::key, |cause| group.usage.time_ns[cause]),
            "faults": {"major": group.usage.major_faults, "minor": group.usage.minor_faults},
        })),
        "functions": {
            "handle_mm_fault": sources.known(Figure::FaultFunctions, histogram(&functions.handle_mm_fault)),
            "filemap_fault": sources.known(Figure::FaultFunctions, histogram(&functions.filemap_fault)),
            "page_cache_insert": sources.known(Figure::InsertFunction, json!({
                "count": functions.inserts,
                "seconds": seconds(functions.insert_ns),
                "lost_races": functions.insert_races,
            })),
        },
    })
}

fn file(window: &Window, id: FileId, used: &FileUsage) -> Value {
    let (counts, sources) = (&used.counts, &window.sources);
    let file = window.files.get(&id).cloned().unwrap_or_default();
    let (major, minor) = id.major_minor();
    json!({
        "path": file.path.as_ref().map(Name::text),
        "device": format!("{major}:{minor}"),
        "inode": id.inode,
        "deleted": file.deleted,
        "code": file.code,
        "block_device": file.block_device,
        "faults": sources.known(Figure::FaultsByFile, counts.faults),
        "major_faults": sources.known(Figure::FaultsByFile, counts.major_faults),
        "wait_seconds": sources.known(Figure::FaultsByFile, seconds(counts.wait_ns)),
        "inserted_bytes": sources.known(Figure::Inserts, counts.inserted_bytes),
        "evicted_bytes": sources.known(Figure::Evictions, counts.evicted_bytes),
        "refault_bytes": sources.known(Figure::Refaults, counts.refault_bytes),
        "evicted_by": sources.known(Figure::Evictions, others(window, &used.evicted_by, "bytes", Value::from)),
    })
}

fn finding(window: &Window, finding: &Finding) -> Value {
    let process = |id: &ProcessId| window.processes.get(id);
    json!({
        "kind": finding.kind.key(),
        "pids": list(finding.processes.iter().filter_map(process), |process| process.pid.into()),
        "culprit": finding.culprit.as_ref().and_then(process)
            .map(|culprit| json!({"pid": culprit.pid, "name": culprit.name.text()})),
        "seconds_lost": finding.seconds_lost,
        "summary": finding.summary,
        "evidence": finding.evidence,
        "advice": finding.advice,
    })
}

/// Processes with an amount each, largest first. One that cannot be seen has a null pid and name.
fn others(
    window: &Window,
    amounts: &BTreeMap<ProcessId, u64>,
    key: &str,
    value: fn(u64) -> Value,
) -> Value {
    list(window.ranked(amounts), |(process, amount)| {
        json!({
            "pid": process.map(|process| process.pid),
            "name": process.map(|process| process.name.text()),
            "job": process.and_then(|process| process.job),
            key: value(amount),
        })
    })
}

fn histogram(histogram: &Histogram) -> Value {
    let used = histogram.buckets().filter(|(_, count)| *count > 0);
    json!({
        "count": histogram.count(),
        "seconds": seconds(histogram.sum_ns),
        // An infinite bound becomes null.
        "buckets": list(used, |(bound, count)| json!({"le_seconds": bound, "count": count})),
    })
}

fn times<K: Copy>(
    keys: impl IntoIterator<Item = K>,
    name: fn(K) -> &'static str,
    ns: impl Fn(K) -> u64,
) -> Value {
    object(keys, |key| (name(key), seconds(ns(key)).into()))
}

fn object<T>(
    items: impl IntoIterator<Item = T>,
    entry: impl Fn(T) -> (&'static str, Value),
) -> Value {
    let entries = items.into_iter().map(entry);
    entries
        .map(|(key, value)| (key.to_owned(), value))
        .collect::<Map<_, _>>()
        .into()
}

fn list<T>(items: impl IntoIterator<Item = T>, entry: impl Fn(T) -> Value) -> Value {
    items.into_iter().map(entry).collect()
}
