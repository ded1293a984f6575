//! The whole answer for one window: its findings, its verdict, and what could not be judged.

use pagestall_model::Process;

use super::apply::{explained_findings, not_judged};
use super::{Explained, Finding, LeftOut, NotJudged, State, verdict};

/// The answer for one window.
pub struct Diagnosis {
    pub state: State,
    pub verdict: String,
    pub left_out: Option<LeftOut>,
    /// Worst first.
    pub findings: Vec<Finding>,
    pub not_judged: Vec<NotJudged>,
}

/// Judges the processes that `considered` picks.
pub fn diagnose(explained: &Explained, considered: impl Fn(&Process) -> bool) -> Diagnosis {
    let findings = explained_findings(explained, &considered);
    let not_judged = not_judged(explained, &considered, &findings);
    let left_out = LeftOut::of(explained, &considered);
    let (state, verdict) = match findings.first() {
        Some(worst) => (State::Stalled, worst.summary.clone()),
        None => verdict::without_findings(explained, &considered, &not_judged, left_out.as_ref()),
    };
    Diagnosis {
        state,
        verdict,
        left_out,
        findings,
        not_judged,
    }
}
