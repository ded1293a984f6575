//! What the page does not know: losses, mismatches, missing figures and estimates.

use serde_json::{Value, json};

use super::{flame, why_missing};
use crate::model::{Attribution, Cause, Figure, Loss, Usage};
use crate::units;

/// The gravest first.
pub fn list(report: &Attribution, usage: &Usage) -> Value {
    let window = &report.window;
    let mut caveats = Vec::new();
    let mut add = |tag: &str, grave: bool, text: String| {
        caveats.push(json!({"tag": tag, "grave": grave, "text": text}));
    };
    for (loss, _) in report.window.dropped() {
        let count = window.losses[loss];
        add(
            "lost",
            true,
            format!("{} ({count}): {}.", loss.key(), consequence(loss)),
        );
    }
    let (agreeing, differing): (Vec<_>, Vec<_>) = report.checks.iter().partition(|c| c.agrees);
    for check in differing {
        let decimals = if check.ledger.fract() == 0.0 { 0 } else { 2 };
        let (figure, ours, theirs) = (check.figure, check.ledger, check.kernel);
        let text = format!("{figure} is {ours:.decimals$} here, but {theirs:.decimals$} in /proc.");
        add("mismatch", true, text);
    }
    if let count @ 1.. = window.losses[Loss::Switches] {
        let text = format!(
            "{} ({count}); the ledger made up for them.",
            consequence(Loss::Switches)
        );
        add("repaired", false, text);
    }
    let other = usage.time_ns[Cause::Other];
    if units::share(other, usage.active_ns()) >= 0.01 {
        add(
            "unknown",
            false,
            format!("{} of waiting has no known cause.", units::nanos(other)),
        );
    }
    if let Some(notice) = report.stacks.as_ref().and_then(flame::cut_short_notice) {
        add("unknown", false, notice.join(" "));
    }
    let mut unmeasured =
        Vec::from_iter(Figure::ALL.into_iter().filter(|f| !window.sources.has(*f)));
    while let Some(reason) = unmeasured.first().map(|first| why_missing(window, *first)) {
        let alike = unmeasured.extract_if(.., |figure| why_missing(window, *figure) == reason);
        let keys = Vec::from_iter(alike.map(Figure::key)).join(", ");
        add("n/a", false, format!("{keys}: {reason}"));
    }
    let estimates = "Figures marked ~, the on-CPU split, what was behind futex waits, who had the \
                     CPU and who evicted are sampled or inferred.";
    add("estimated", false, estimates.to_owned());
    if report.window.is_complete() {
        add("complete", false, "Nothing was dropped.".to_owned());
    }
    if !agreeing.is_empty() {
        let figures = Vec::from_iter(agreeing.iter().map(|check| check.figure)).join(", ");
        add(
            "checked",
            false,
            format!("These agree with /proc: {figures}."),
        );
    }
    caveats.into()
}

fn consequence(loss: Loss) -> &'static str {
    match loss {
        Loss::Threads => "some threads are missing, since the kernel had no memory for them",
        Loss::Switches => "the kernel did not report some context switches",
        Loss::Exits => "the last figures of some exiting threads are missing",
        Loss::Files => "some files are missing; raise --table-size",
        Loss::Paths => "some files have no path",
        Loss::Preemptors => "some who had the CPU are not named; raise --table-size",
        Loss::BlockLatency => "some disk requests were not timed",
        Loss::Stacks => "some waits are under [no stack]; raise --stack-table-size",
        Loss::Recursion => "the kernel skipped a hook that was already running on that CPU",
    }
}
