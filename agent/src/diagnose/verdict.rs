//! The answer in a sentence, also when there is no finding.

use super::{Finding, Kind, NotJudged};
use crate::model::{Cause, Process, Usage, Window};
use crate::units;

pub fn verdict(
    window: &Window,
    considered: impl Fn(&Process) -> bool,
    findings: &[Finding],
    not_judged: &[NotJudged],
) -> String {
    if let Some(headline) = headline(findings) {
        return headline.summary.clone();
    }
    let processes = Vec::from_iter(window.processes.values().filter(|it| considered(it)));
    let usage = Usage::sum(processes.iter().map(|process| &process.usage));
    if processes.is_empty() {
        return "Nothing to judge: no process of the target was alive in the window.".to_owned();
    }
    if usage.active_ns() < window.duration_ns / 100 {
        return "No stall found: the threads were idle or parked nearly throughout.".to_owned();
    }
    let working = Cause::ALL.into_iter().filter(|it| *it != Cause::Futex);
    let largest = working.max_by_key(|cause| usage.active_in(*cause));
    let largest = largest.unwrap_or(Cause::OnCpu);
    let share = units::percent(usage.active_in(largest), usage.working_ns());
    let mut verdict = match largest {
        Cause::OnCpu => format!("No stall found: {share} of the working time was spent running."),
        _ => format!(
            "No known kind of stall: {share} of the working time went to {}.",
            largest.key()
        ),
    };
    // A pool's clients and a contended lock look alike here, so this is told and not judged.
    let waited = usage.active_in(Cause::Futex);
    if waited > usage.working_ns() / 4 {
        let waited = units::nanos(waited);
        verdict += &format!(" Threads also waited {waited} for one another.");
    }
    if !not_judged.is_empty() {
        let (blind, all) = (not_judged.len(), Kind::COUNT);
        verdict += &format!(" But {blind} of the {all} kinds of stall could not be judged.");
    }
    verdict
}

/// The worst finding, or one that explains it.
fn headline(findings: &[Finding]) -> Option<&Finding> {
    let worst = findings.first()?;
    let cause = match worst.kind {
        Kind::PageCacheThrash => Kind::NoisyNeighbour,
        Kind::ColdFileFaults => Kind::ReadAmplification,
        Kind::DiskBound => Kind::ExecutorStall,
        kind => kind,
    };
    let explains = |found: &&Finding| {
        found.kind == cause
            && found.processes == worst.processes
            && found.seconds_lost >= worst.seconds_lost / 3.0
    };
    findings.iter().find(explains).or(Some(worst))
}
