//! The HTML report: one page that fetches nothing. The files beside this one turn the model into
//! words and widths; the template only arranges them, and escapes all but the flame graph.

mod caveats;
mod tables;
#[cfg(test)]
mod tests;
mod time;
mod timeline;

use anyhow::Context;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::{Value, json};

use super::flame;
use crate::model::{
    Attribution, Cause, Counter, Direction, Figure, Finding, Name, Process, ProcessId, Usage,
    Window,
};
use crate::units;

/// What the project's pages have in common.
pub const STYLE: &str = include_str!("style.css");

/// Lists of other processes end after this many.
const MAX_NAMED: usize = 4;

pub fn render(report: &Attribution, verdict: &str) -> anyhow::Result<String> {
    let window = &report.window;
    let targets: Vec<_> = report.ranked().into_iter().map(|(_, p)| p).collect();
    let all = Process::together(targets.iter().copied());
    let title = format!("Off-CPU time of {}", report.scope);
    let page = json!({
        "style": ([flame::PALETTE, STYLE].concat()),
        "version": env!("CARGO_PKG_VERSION"),
        "scope": report.scope,
        "facts_of_run": [
            units::nanos(window.duration_ns),
            units::plural(targets.len(), "process", "processes"),
            units::plural(all.threads as usize, "thread", "threads"),
            units::plural(window.host.cpus as usize, "CPU", "CPUs"),
            format!("{} of memory", units::bytes(window.host.memory_bytes)),
        ],
        "verdict": verdict,
        "complete": report.window.is_complete(),
        "reconciled": report.checks.iter().all(|check| check.agrees),
        "tiles": tiles(window, &all.usage),
        "findings": Value::from_iter(report.findings.iter().map(|found| finding(window, found))),
        "budget": time::budget(&all.usage),
        "set_apart": time::set_apart(&all.usage),
        "futex": time::futex(&all.usage),
        "cpu": time::cpu(window, &all.usage),
        "queued": time::queued(&all.usage),
        "holders": time::holders(window, &all, &targets),
        "timeline": timeline::chart(report),
        "memory": tables::memory(window, &targets),
        "activity": tables::activity(window, &all.usage),
        "processes": tables::processes(window, &targets),
        "threads": tables::threads(&all),
        "files": tables::files(window, &all),
        "flame": report.stacks.as_ref().map(|stacks| flame::render(stacks, &title)),
        "caveats": caveats::list(report, &all.usage),
    });
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_trim_blocks(true);
    templates.set_keep_trailing_newline(true);
    // The name's ending is what turns escaping on.
    templates
        .render_named_str("page.html", include_str!("page.html"), page)
        .context("cannot lay out the HTML report")
}

fn tiles(window: &Window, usage: &Usage) -> Value {
    let (active, on_cpu) = (usage.active_ns(), usage.time_ns[Cause::OnCpu]);
    let tile = |label, value| json!({"label": label, "value": value});
    let bytes = |figure, amount| measured(window, figure, units::bytes(amount));
    let faults = usage.all_faults();
    json!([
        tile("active thread time", plain(units::nanos(active))),
        tile("of it on a CPU", plain(units::percent(on_cpu, active))),
        tile("page faults", plain(rate(window, faults))),
        tile(
            "into the page cache",
            bytes(Figure::Inserts, usage.inserted_bytes)
        ),
        tile(
            "of it read again",
            bytes(Figure::Refaults, usage[Counter::RefaultBytes])
        ),
        tile(
            "read from disk",
            bytes(Figure::BlockBytes, usage.block_bytes[Direction::Read])
        ),
    ])
}

fn finding(window: &Window, finding: &Finding) -> Value {
    let name = |id: &ProcessId| who(window.processes.get(id));
    json!({
        "kind": finding.kind.key(),
        "lost": units::seconds(finding.seconds_lost),
        "sufferers": some_of(finding.processes.iter().map(name).collect()),
        "culprit": finding.culprit.as_ref().map(name),
        "summary": finding.summary,
        "evidence": finding.evidence,
        // Every second part is a command.
        "advice": match finding.advice.matches('`').count() % 2 {
            0 => finding.advice.split('`').collect(),
            _ => vec![finding.advice.as_str()],
        },
    })
}

/// A figure that is always known.
fn plain(text: String) -> Value {
    json!({"text": text, "missing": null})
}

fn missing(reason: &str) -> Value {
    json!({"text": "n/a", "missing": reason})
}

/// `text` if this host gives `figure`, marked if it is an estimate.
fn measured(window: &Window, figure: Figure, text: String) -> Value {
    let sources = &window.sources;
    if !sources.has(figure) {
        missing(why_missing(window, figure))
    } else if (sources.is_sampled(figure) || figure == Figure::Evictions) && text != "0 B" {
        plain(format!("~{text}"))
    } else {
        plain(text)
    }
}

fn why_missing(window: &Window, figure: Figure) -> &str {
    window.sources.why_missing(figure).unwrap_or("not measured")
}

fn rate(window: &Window, count: u64) -> String {
    let per_second = units::share(count, window.duration_ns) * 1e9;
    format!("{}/s", units::count(per_second))
}

fn who(process: Option<&Process>) -> String {
    match process {
        Some(Process {
            name,
            job: Some(job),
            ..
        }) => format!("{name} ({job})"),
        Some(Process { name, pid, .. }) => format!("{name} ({pid})"),
        None => "processes not visible from here".to_owned(),
    }
}

fn some_of(mut names: Vec<String>) -> String {
    if names.len() > MAX_NAMED + 1 {
        let rest = names.split_off(MAX_NAMED).len();
        names.push(format!("and {rest} more"));
    }
    names.join(", ")
}

/// A CSS percentage.
fn width(part: u64, whole: u64) -> String {
    format!("{:.2}%", units::share(part, whole).min(1.0) * 100.0)
}

fn distinct<'a>(names: impl Iterator<Item = Option<&'a Name>>) -> Vec<&'a Name> {
    let mut seen = std::collections::BTreeSet::new();
    names.flatten().filter(|name| seen.insert(*name)).collect()
}
