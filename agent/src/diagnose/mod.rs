//! From a window to findings. Pure; `docs/findings.md` gives each rule and threshold.
//!
//! A rule first judges each process by its shares of time alone. Those that it picks are then
//! pooled by name and cgroup, so that 500 short children make one finding, and the pool must also
//! be large enough to matter.

mod cache;
mod case;
mod faults;
mod finding;
mod kinds;
mod rule;
#[cfg(test)]
mod tests;
mod verdict;
mod waits;

use std::collections::BTreeMap;

use self::case::{Case, lacks};
pub use self::finding::{Figures, Finding, NotJudged, Number};
pub use self::kinds::{Kind, Reason};
use crate::model::{Process, ProcessId, Window, seconds};

/// A finding must cost this much, and a twentieth of the window.
const LEAST_LOST_NS: u64 = 50_000_000;

pub struct Diagnosis {
    pub verdict: String,
    /// Worst first.
    pub findings: Vec<Finding>,
    pub not_judged: Vec<NotJudged>,
}

/// Judges the processes that `considered` picks.
pub fn diagnose(window: &Window, considered: impl Fn(&Process) -> bool) -> Diagnosis {
    let findings = findings(window, &considered);
    let not_judged = not_judged(window, &considered, &findings);
    Diagnosis {
        verdict: verdict::verdict(window, &considered, &findings, &not_judged),
        findings,
        not_judged,
    }
}

/// What ails the processes that `considered` picks, worst first.
pub fn findings(window: &Window, considered: impl Fn(&Process) -> bool) -> Vec<Finding> {
    let mut kinds = Vec::from(Kind::ALL);
    kinds.retain(|kind| lacks(window, kind.rule().needs).is_none());
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for (id, process) in active(window, considered) {
        let case = Case::alone(window, id, process);
        for kind in &kinds {
            let rule = kind.rule();
            if (rule.lost)(&case).is_some() {
                let key = (*kind, (rule.culprit)(&case), &process.name, &process.cgroup);
                pools.entry(key).or_default().push(id);
            }
        }
    }
    let judge = |((kind, culprit, _, _), members)| judge(window, kind, culprit, members);
    let mut findings: Vec<_> = pools.into_iter().filter_map(judge).collect();
    findings.sort_by(|a, b| b.seconds_lost.total_cmp(&a.seconds_lost));
    findings
}

fn active(
    window: &Window,
    considered: impl Fn(&Process) -> bool,
) -> impl Iterator<Item = (ProcessId, &Process)> {
    let all = window.processes.iter().map(|(id, process)| (*id, process));
    all.filter(move |(_, it)| it.job.is_none() && considered(it) && it.usage.active_ns() > 0)
}

fn least_lost_ns(window: &Window) -> u64 {
    LEAST_LOST_NS.max(window.duration_ns / 20)
}

fn together(window: &Window, members: &[ProcessId]) -> Process {
    Process::together(members.iter().map(|id| &window.processes[id]))
}

fn judge(
    window: &Window,
    kind: Kind,
    culprit: Option<ProcessId>,
    members: Vec<ProcessId>,
) -> Option<Finding> {
    let (rule, pooled) = (kind.rule(), together(window, &members));
    let case = Case::pooled(window, &members, &pooled);
    // A victim may be a small tenant that seldom runs.
    let leniency = if culprit.is_some() { 5 } else { 1 };
    let lost = (rule.lost)(&case).filter(|lost| *lost >= least_lost_ns(window) / leniency)?;
    let mut figures = Figures::default();
    let words = (rule.words)(&case, &mut figures);
    Some(Finding {
        kind,
        reason: words.reason,
        subject: words.subject,
        processes: members,
        culprit,
        seconds_lost: seconds(lost),
        summary: words.summary,
        evidence: words.evidence,
        figures,
        advice: words.advice,
    })
}

/// The rules that lack a figure on this host, or for like processes that are large enough to have
/// a finding and have none of that kind.
fn not_judged(
    window: &Window,
    considered: impl Fn(&Process) -> bool,
    findings: &[Finding],
) -> Vec<NotJudged> {
    let mut whys = Kind::ALL.map(|kind| lacks(window, kind.rule().needs));
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for (id, process) in active(window, considered) {
        let key = (&process.name, &process.cgroup);
        pools.entry(key).or_default().push(id);
    }
    for members in pools.into_values() {
        let pooled = together(window, &members);
        let case = Case::pooled(window, &members, &pooled);
        for (kind, why) in Kind::ALL.into_iter().zip(&mut whys) {
            let names_it = |it: &Finding| it.kind == kind && members.contains(&it.processes[0]);
            if why.is_none() && case.own_ns() >= least_lost_ns(window) {
                *why = (kind.rule().blind)(&case).filter(|_| !findings.iter().any(names_it));
            }
        }
    }
    let blind = Kind::ALL.into_iter().zip(whys);
    blind
        .filter_map(|(kind, why)| Some(NotJudged { kind, why: why? }))
        .collect()
}
