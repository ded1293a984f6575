//! Comparisons with the truth. Each prints its error, which `--nocapture` shows.

use std::fmt::Debug;
use std::ops::RangeBounds;

use crate::env;
use crate::json::Json;

/// `got` is within `percent` of `truth`.
#[track_caller]
pub fn near(what: &str, got: f64, truth: f64, percent: f64) {
    assert!(truth > 0.0, "{what}: the workload produced none");
    let error = (got / truth - 1.0) * 100.0;
    let line = format!("{what}: {got:.4} against {truth:.4}, {error:+.2}% (allowed {percent}%)");
    println!("{line}");
    assert!(error.abs() <= percent, "{line}");
}

#[track_caller]
pub fn within(what: &str, got: f64, range: impl RangeBounds<f64> + Debug) {
    let line = format!("{what}: {got:.4} (allowed {range:?})");
    println!("{line}");
    assert!(range.contains(&got), "{line}");
}

/// A tolerance for times. An emulated CPU stands still whenever the other one runs.
pub fn timing(percent: f64) -> f64 {
    percent * if env::in_guest() { 3.0 } else { 1.0 }
}

/// The tolerance between a thread's time and the window's. A snapshot reaches one thread after
/// another, which under emulation can take tenths of a second.
pub fn window_edges() -> f64 {
    if env::in_guest() { 5.0 } else { 0.5 }
}

/// `scheduled` time, plus as much of the host's steal time as `got` may include: a thread whose
/// virtual CPU is held back stays on that CPU, but schedstat does not count it.
pub fn with_steal(truth: &Json, scheduled: f64, got: f64) -> f64 {
    got.clamp(scheduled, scheduled + truth.number("run.host_steal"))
}

/// A process's thread time, less what was idle or parked.
pub fn active_seconds(process: &Json) -> f64 {
    process.number("thread_seconds")
        - process.number("seconds.idle")
        - process.number("parked_seconds")
}

/// What holds for every process, whatever it did.
#[track_caller]
pub fn adds_up(process: &Json) {
    let name = process.text("name").escape_debug();
    let agree = |what: &str, parts: f64, whole: f64| {
        let allowed = 0.005 * whole + 1e-6;
        let agrees = (parts - whole).abs() <= allowed;
        assert!(agrees, "{name}: {what} adds up to {parts}, not {whole}");
    };
    let split = |parts, whole| agree(parts, process.total(parts), process.number(whole));
    split("seconds", "thread_seconds");
    split("futex_behind", "seconds.futex");
    split("run_queue_after", "seconds.run_queue");
    if !process.at("on_cpu_in").is_null() {
        split("on_cpu_in", "seconds.on_cpu");
    }
    let threads = sum(&process.list("threads"), "thread_seconds");
    agree("threads", threads, process.number("thread_seconds"));
    if !process.at("faults.file").is_null() {
        let kind = |key| process.at("faults")[key].as_f64().unwrap_or(0.0);
        let kinds = kind("file") + kind("anon") + kind("unknown");
        agree("faults", kinds, faults(process));
    }
    // Idle time would hide any amount of it.
    let (other, active) = (process.number("seconds.other"), active_seconds(process));
    assert!(
        other <= 0.02 * active + 1e-6,
        "{name}: {other} s of {active} s are `other`"
    );
}

/// The ledger's totals are the kernel's. An emulator's host takes its CPU away without saying so, often
/// between the scheduler's last look at the clock and the switch. So there /proc cannot confirm that
/// CPU time is not too much: `kernel::cpu` does, with threads that seldom switch.
#[track_caller]
pub fn reconciles(report: &Json) {
    for check in report.list("reconciliation") {
        let may_be_stolen = env::in_guest()
            && check.text("figure") == "cpu_seconds"
            && check.number("ledger") > check.number("proc");
        assert!(check.at("agrees") == true || may_be_stolen, "{check}");
    }
}

pub fn sum(entries: &[Json], path: &str) -> f64 {
    entries.iter().map(|entry| entry.number(path)).sum()
}

pub fn faults(process: &Json) -> f64 {
    process.number("faults.minor") + process.number("faults.major")
}

/// The kinds of finding that name `pid` as one that suffers, worst first.
pub fn kinds(report: &Json, pid: u32) -> Vec<String> {
    let suffers = |finding: &Json| finding.list("pids").iter().any(|each| each.0 == pid);
    let findings = report.list("findings").into_iter().filter(suffers);
    findings
        .map(|finding| finding.text("kind").into())
        .collect()
}

/// Text with no character that could drive a terminal.
#[track_caller]
pub fn inert(text: &str) {
    let drives = |c: &char| c.is_control() && *c != '\n' || ('\u{202a}'..='\u{202e}').contains(c);
    assert_eq!(text.chars().find(drives), None, "in {text:?}");
}

#[track_caller]
pub fn fits_one_screen(text: &str) {
    // A name or a command is never broken, so on a line of its own it may be of any length.
    let is_alone = |line: &str| {
        !line.contains(' ')
            || line.starts_with('/') && !line.contains("  ")
            || line.starts_with('`') && line.trim_end_matches(['.', ',', ';', ':']).ends_with('`')
    };
    let lines = text.lines().filter(|line| !is_alone(line.trim_start()));
    let widest = lines.map(|line| line.chars().count()).max();
    assert!(widest <= Some(100), "{widest:?} columns:\n{text}");
    let lines = text.lines().count();
    assert!((5..=48).contains(&lines), "{lines} lines:\n{text}");
}

/// `text` has each of `words`, whatever their case and wherever its lines break.
#[track_caller]
pub fn mentions(text: &str, words: &[&str]) {
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for word in words {
        let found = flat.to_lowercase().contains(&word.to_lowercase());
        assert!(found, "no {word:?} in:\n{text}");
    }
}
