//! The HTML report: one self-contained page. The modules here turn the summary into text and
//! widths. The template only arranges them, and escapes everything except the flame graphs.

mod curve;
mod findings;
pub mod front_page;
mod requests;
mod tables;
#[cfg(test)]
mod tests;
mod time;
mod timeline;

use anyhow::Context;
use minijinja::{Environment, UndefinedBehavior};
use pagestall_diagnose::State;
use pagestall_model::{Name, units};
use serde_json::{Value, json};

use super::flame;
use super::summary::tree::time_of;
use super::summary::{Measured, Side, Site, Summary, WaitedFor, Weight, not_measured};

/// Lists of other processes end after this many.
const MAX_NAMED: usize = 4;
const MAX_SITES: usize = 10;

pub fn render(summary: &Summary) -> anyhow::Result<String> {
    let all = &summary.all;
    let page = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "scope": summary.scope,
        "facts_of_run": [
            format!("{} {}", units::lasting(summary.duration_ns), summary.when_and_where()),
            units::plural(summary.process_count(), "process", "processes"),
            units::plural(all.threads.count as usize, "thread", "threads"),
            units::plural(summary.host.cpus as usize, "CPU", "CPUs"),
            format!("{} of memory", units::bytes(summary.host.memory_bytes)),
        ],
        "verdict": summary.verdict,
        "health": match summary.state {
            State::Stalled => "ill",
            _ if summary.is_healthy() => "well",
            _ => "unsure",
        },
        "complete": summary.is_complete(),
        "reconciled": summary.checks.iter().all(|check| check.agrees),
        "all_judged": summary.not_judged.is_empty(),
        "tiles": tiles(summary),
        "findings": findings::grouped(&summary.findings),
        "tree": time::tree(&summary.tree),
        "services": requests::services(summary),
        "dependencies": requests::dependencies(summary),
        "pauses": requests::pauses(summary),
        "cpu": time::cpu(all),
        "queued": time::queued(all),
        "quotas": time::quotas(summary),
        "timeline": timeline::chart(summary),
        "memory": tables::memory(summary),
        "curves": curve::charts(&summary.curves),
        "activity": tables::activity(summary),
        "processes": tables::processes(summary),
        "threads": tables::threads(summary),
        "files": tables::files(summary),
        "flame": summary.stacks.as_ref().map(|it| [Side::OffCpu, Side::OnCpu].map(|side| flame::render(it, side, &summary.scope))),
        "sites": Value::from_iter(summary.sites.list().iter().take(MAX_SITES).map(site)),
        "waited_for": Value::from_iter(summary.stalls().take(MAX_SITES).map(waited_for)),
        "no_sites": summary.sites.why_missing().map(not_measured),
        "no_waits": all.waited_for.why_missing().map(not_measured),
        "caveats": caveats(summary),
        "looks_back": summary.look_back.is_some(),
        "incidents": summary.look_back.map(findings::incidents),
    });
    fill(include_str!("page.html"), page)
}

pub(super) fn fill(template: &str, mut page: Value) -> anyhow::Result<String> {
    page["style"] = (flame::palette() + include_str!("style.css")).into();
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_trim_blocks(true);
    templates.set_keep_trailing_newline(true);
    // minijinja turns escaping on for names that end in `.html`.
    templates
        .render_named_str("page.html", template, page)
        .context("cannot lay out the HTML report")
}

fn tiles(summary: &Summary) -> Value {
    let (all, threads) = (&summary.all, &summary.all.threads);
    let root = &summary.tree.root;
    let faults = summary.per_second(threads.major_faults + threads.minor_faults);
    let tiles = [
        ("active thread time", plain(time_of(root))),
        (
            "of it waiting or paging",
            plain(units::percent(root.stalled_ns, root.ns)),
        ),
        ("page faults", plain(units::count(faults) + "/s")),
        ("into the page cache", bytes(all.cache.inserted_bytes)),
        ("of it refaults", bytes(all.cache.refault_bytes)),
        ("read from disk", bytes(all.block.read_bytes)),
    ];
    Value::from_iter(tiles.map(|(label, value)| json!({"label": label, "value": value})))
}

fn waited_for(it: &WaitedFor) -> Value {
    json!({
        "what": it.what.key(),
        "words": it.words().join(", "),
        "count": it.counted().unwrap_or_default(),
        "time": units::nanos(it.ns),
    })
}

fn site(site: &Site) -> Value {
    let active = site.whole_ns;
    json!({
        "function": site.function.to_string(),
        "library": site.library.as_ref().map(Name::to_string),
        "callers": Vec::from_iter(site.callers.iter().take(4).map(Name::to_string)),
        "colour": site.branch.key(),
        "label": site.label(),
        "time": units::nanos(site.ns),
        "share": units::percent(site.ns, active),
        "width": width(site.ns, active),
    })
}

/// The summary's caveats, and then the notes that only the HTML report has space for.
fn caveats(summary: &Summary) -> Value {
    let entry = |tag: &str, grave, text: &str| json!({"tag": tag.to_lowercase(), "grave": grave, "text": text});
    let caveats = summary.caveats().into_iter();
    let mut all =
        Vec::from_iter(caveats.map(|it| entry(it.heading, it.weight == Weight::Grave, &it.text)));
    if let count @ 1.. = summary.repaired_switches {
        let text =
            format!("The ledger inferred {count} context switches that the kernel did not report.");
        all.push(entry("repaired", false, &text));
    }
    let estimates = "Figures marked ~, the on-CPU split, time by stack, active time by thread name, \
                     preemptors and evictors are sampled or inferred.";
    all.push(entry("estimated", false, estimates));
    if summary.is_complete() {
        all.push(entry("complete", false, "Nothing was dropped."));
    }
    if summary.is_confirmed() {
        let totals = Vec::from_iter(summary.checks.iter().map(|it| it.total.key())).join(", ");
        all.push(entry(
            "checked",
            false,
            &format!("These agree with /proc: {totals}."),
        ));
    }
    all.into()
}

/// A figure that is always known.
fn plain(text: String) -> Value {
    json!({"text": text, "missing": null})
}

fn shown<T: Copy + Default + PartialEq>(figure: Measured<T>, words: impl Fn(T) -> String) -> Value {
    json!({"text": figure.show(words), "missing": figure.why_missing()})
}

fn bytes(figure: Measured<u64>) -> Value {
    shown(figure, units::bytes)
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
