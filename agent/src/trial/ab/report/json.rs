//! The report as JSON.

use pagestall_reader::Method;
use pagestall_view::json::process;
use pagestall_view::summary::Accounts;
use serde_json::{Value, json};

use super::super::protocol::Measured;
use super::super::results::{Comparison, Entry, Results};
use super::super::settings::Stage;
use super::like;
use super::sweep::Sweep;

pub fn json(results: &Results) -> Value {
    let (setup, comparisons) = (&results.setup, results.comparisons.iter());
    let entries = comparisons.clone().flat_map(|comparison| {
        let entries = comparison.entries.iter();
        entries.map(|entry| result(comparison, entry))
    });
    let skipped = results.skipped.iter().map(|skip| {
        json!({
            "scenario": skip.stage.scenario().name(),
            "memory_limit_bytes": match skip.stage { Stage::Sweep(limit) => Some(limit), _ => None },
            "choice": skip.choice.as_ref().map(|it| it.key),
            "reader": skip.reader.map(|reader| reader.name()),
            "reason": skip.reason,
        })
    });
    json!({
        "schema": 1,
        "setup": {
            "files": setup.files,
            "generated": setup.generated,
            "file_bytes": setup.file_bytes,
            "columns": setup.columns,
            "threads": setup.threads,
            "pods": setup.workers,
        },
        "like": results.like.as_ref().map(|it| json!({
            "who": it.given.seen.as_ref().map(|seen| &seen.who),
            "shape": like::json(&it.given),
            "scaled": like::json(&it.here),
        })),
        "sweep": Sweep::of(results).map(|it| it.json()),
        "results": Value::from_iter(entries),
        "verdicts": Value::from_iter(comparisons.map(verdict)),
        "skipped": Value::from_iter(skipped),
        "caveats": super::caveats(results),
    })
}

fn result(comparison: &Comparison, entry: &Entry) -> Value {
    let each = |figure: fn(&Measured) -> Value| {
        Value::from_iter(entry.trials.iter().map(|trial| figure(&trial.measured)))
    };
    let (typical, queries) = (entry.typical(), entry.queries());
    let pilots = entry.pilots.iter();
    let pilots =
        pilots.map(|(advice, rate)| json!({"advice": advice.name(), "bytes_per_second": rate}));
    let watched = typical.watched.as_ref();
    let findings = watched.map(|it| Value::from_iter(it.findings.iter().map(|it| it.kind.key())));
    json!({
        "scenario": comparison.stage.scenario().name(),
        "reader": entry.mode.name(),
        "choice": entry.choice.as_ref().map(|it| json!({
            "name": it.key,
            "threads": it.threads,
            "stands_for_limit_bytes": it.stands_for_bytes,
            "speedup": entry.speedup(comparison.baseline()),
        })),
        "checksum": entry.choice.is_none().then(|| format!("{:016x}", typical.measured.checksum)),
        "bytes": typical.measured.bytes,
        "seconds": each(|it| it.seconds.into()),
        "bytes_per_second": each(|it| (it.bytes as f64 / it.seconds).into()),
        "cpu_seconds": each(|it| it.cpu_seconds.into()),
        "storage_bytes": each(|it| it.storage_bytes.into()),
        "written_bytes": each(|it| it.written_bytes.into()),
        "cache": typical.measured.cache,
        "major_faults": each(|it| it.major_faults.into()),
        "minor_faults": each(|it| it.minor_faults.into()),
        "cached_share": Value::from_iter(entry.trials.iter().map(|trial| trial.cached)),
        "query_seconds": queries.map(|it| json!({
            "p50": it.percentile(50),
            "p95": it.percentile(95),
            "p99": it.percentile(99),
        })),
        "memory_limit_bytes": entry.limit,
        "window_bytes": entry.window,
        "advice": entry.mode.is(Method::MmapTuned).then(|| entry.advice.name()),
        "pilots": Value::from_iter(pilots),
        "fallbacks": entry.fallbacks(),
        "finding_kinds": findings,
        "attribution": watched.map(|it| process(&Accounts::of(&it.window).account(&it.process))),
    })
}

fn verdict(comparison: &Comparison) -> Value {
    let (leaders, baseline) = (comparison.leaders(), comparison.baseline());
    json!({
        "scenario": comparison.stage.scenario().name(),
        "memory_limit_bytes": comparison.memory.map(|memory| memory.limit),
        "winner": comparison.winner().map(key),
        "baseline": key(baseline),
        "speedup": leaders[0].speedup(baseline),
        "leaders": Value::from_iter(leaders.iter().map(|entry| key(entry))),
        "summary": super::verdict(comparison),
    })
}

fn key(entry: &Entry) -> &'static str {
    (entry.choice.as_ref()).map_or(entry.mode.name(), |it| it.key)
}
