//! The report of `pagestall read`, as text or JSON.

use std::fmt::Write;

use pagestall_model::{Name, units};
use pagestall_reader::Method;
use serde_json::{Map, Number, Value, json};

use super::{Outcome, Sum};

pub fn json(method: Method, outcome: &Outcome) -> Value {
    let mut report = json!({
        "schema": 1,
        "reader": method.name(),
        "bytes": outcome.bytes,
        "seconds": outcome.seconds,
        "cpu_seconds": outcome.cpu_seconds,
        "first_pass_seconds": outcome.first_pass_seconds,
        "checksum": format!("{:016x}", outcome.checksum),
        "fallbacks": outcome.fallbacks,
        "notes": outcome.notes,
    });
    if let Some(cache) = outcome.cache {
        report["cache"] = json!(cache);
    }
    if let Some(rows) = outcome.rows {
        let columns = outcome.columns.iter().map(|(name, totals)| {
            let mut column = json!({"nulls": totals.nulls});
            match totals.sum {
                Some(Sum::Integer(sum)) => match Number::from_i128(sum) {
                    Some(number) => column["sum"] = number.into(),
                    None => {
                        column["sum"] = (sum as f64).into();
                        column["exact_sum"] = sum.to_string().into();
                    }
                },
                Some(Sum::Float(sum)) => column["sum"] = sum.into(),
                None => {}
            }
            (name.clone(), column)
        });
        report["rows"] = rows.into();
        report["columns"] = columns.collect::<Map<_, _>>().into();
    }
    report
}

pub fn text(method: Method, outcome: &Outcome) -> String {
    let mut text = format!(
        "{} read {} in {}: {:.2} GB/s, {} of CPU\nchecksum {:016x}\n",
        method.name(),
        units::bytes(outcome.bytes),
        units::seconds(outcome.seconds),
        outcome.bytes as f64 / 1e9 / outcome.seconds,
        units::seconds(outcome.cpu_seconds),
        outcome.checksum,
    );
    if let Some(cache) = outcome.cache {
        _ = writeln!(
            text,
            "cache: {} hits, {} misses, {} from disk; holds {} of at most {}",
            cache.hits,
            cache.misses,
            units::bytes(cache.disk_bytes),
            units::bytes(cache.resident_bytes),
            units::bytes(cache.quota_bytes),
        );
    }
    // There may be one for each of thousands of files, so only the first few of a kind are shown.
    let fallbacks = Vec::from_iter(&outcome.fallbacks);
    for alike in fallbacks.chunk_by(|a, b| a.split('"').next() == b.split('"').next()) {
        let (shown, rest) = alike.split_at(alike.len().min(3));
        for fallback in shown {
            _ = writeln!(text, "fallback: {fallback}");
        }
        if !rest.is_empty() {
            let files = units::plural(rest.len(), "more file", "more files");
            _ = writeln!(text, "fallback: likewise for {files}");
        }
    }
    for note in &outcome.notes {
        _ = writeln!(text, "note: {note}");
    }
    let Some(rows) = outcome.rows else {
        return text;
    };
    let names = outcome.columns.iter().map(|(name, _)| Name::new(name));
    let names: Vec<_> = names.map(|name| name.to_string()).collect();
    let lengths = names.iter().map(|name| name.chars().count());
    let width = lengths.max().unwrap_or(0).clamp(6, 40);
    _ = writeln!(
        text,
        "rows {rows}\n\n{:width$}  {:>10}  sum",
        "column", "nulls"
    );
    for (name, (_, totals)) in names.iter().zip(&outcome.columns) {
        let sum = match totals.sum {
            Some(Sum::Integer(sum)) => sum.to_string(),
            Some(Sum::Float(sum)) => format!("{sum:?}"),
            None => "-".to_owned(),
        };
        _ = writeln!(text, "{name:width$}  {:>10}  {sum}", totals.nulls);
    }
    text
}
