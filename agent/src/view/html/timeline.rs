//! The window second by second: active threads by cause, above page-cache traffic and faults.

use serde_json::{Value, json};

use crate::model::{Cause, Slice, seconds};
use crate::units;
use crate::view::summary::Summary;

/// A longer window gets several seconds to a column.
const MAX_COLUMNS: usize = 240;
const TICKS: usize = 10;

pub fn chart(summary: &Summary) -> Value {
    let columns = columns(summary.timeline);
    if columns.is_empty() {
        return Value::Null;
    }
    let threads = |slice: &Slice, ns| units::share(ns, slice.duration_ns);
    let most = columns.iter().map(|c| threads(c, c.active_ns.total()));
    let top = round_up(most.fold(0.0, f64::max));
    let stacks = columns.iter().map(|column| {
        let mut tip = span(column);
        let active = Cause::ALL.into_iter().filter(|c| column.active_ns[*c] > 0);
        let parts = Value::from_iter(active.map(|cause| {
            let threads = threads(column, column.active_ns[cause]);
            tip += &format!("\n{}: {threads:.2} threads", cause.key());
            json!({"colour": cause.key(), "height": height(threads, top)})
        }));
        json!({"grow": grow(column), "tip": tip, "parts": parts})
    });
    let ticks = columns.chunks(columns.len().div_ceil(TICKS)).map(|group| {
        let start = seconds(group[0].start_ns).round();
        json!({"label": format!("{start} s"), "grow": group.iter().map(grow).sum::<u64>()})
    });
    let seen = |cause: &Cause| columns.iter().any(|column| column.active_ns[*cause] > 0);
    let cache = &summary.all.cache;
    let bytes = |rate: f64| units::bytes(rate as u64);
    let strip = |label,
                 colour,
                 missing: Option<&str>,
                 amount: fn(&Slice) -> u64,
                 unit: fn(f64) -> String| {
        let rate = |slice: &Slice| units::share(amount(slice), slice.duration_ns) * 1e9;
        let peak = columns.iter().map(rate).fold(0.0, f64::max);
        json!({
            "label": label,
            "colour": colour,
            "missing": missing,
            "peak": format!("{}/s", unit(peak)),
            "columns": Value::from_iter(columns.iter().map(|column| json!({
                "grow": grow(column),
                "height": height(rate(column), peak),
                "tip": format!("{}\n{}/s", span(column), unit(rate(column))),
            }))),
        })
    };
    json!({
        "top": units::count(top),
        "columns": Value::from_iter(stacks),
        "ticks": Value::from_iter(ticks),
        "causes": Value::from_iter(Cause::ALL.into_iter().filter(seen).map(Cause::key)),
        "strips": [
            strip("into the cache", "disk_io", cache.inserted_bytes.why_missing(), |s| s.inserted_bytes, bytes),
            strip("evicted", "reclaim", cache.evicted_bytes.why_missing(), |s| s.evicted_bytes, bytes),
            strip("page faults", "file_fault", None, |s| s.faults, units::count),
        ],
    })
}

fn columns(slices: &[Slice]) -> Vec<Slice> {
    let mut columns: Vec<Slice> = Vec::new();
    for group in slices.chunks(slices.len().div_ceil(MAX_COLUMNS).max(1)) {
        let column = Slice::sum(group);
        match columns.last_mut() {
            // The rates of a last sliver are noise, and would set the scale.
            Some(last) if column.duration_ns < last.duration_ns / 4 => last.absorb(&column),
            _ => columns.push(column),
        }
    }
    columns
}

/// A round top for the axis.
fn round_up(value: f64) -> f64 {
    let step = 10_f64.powf(value.max(0.1).log10().floor());
    ((value / step - 0.01).ceil() * step).max(0.1)
}

fn height(value: f64, top: f64) -> String {
    format!("{:.2}%", value / top.max(f64::MIN_POSITIVE) * 100.0)
}

fn grow(slice: &Slice) -> u64 {
    (slice.duration_ns / 1_000_000).max(1)
}

fn span(slice: &Slice) -> String {
    let end = slice.start_ns.saturating_add(slice.duration_ns);
    format!("{:.1} to {:.1} s", seconds(slice.start_ns), seconds(end))
}
