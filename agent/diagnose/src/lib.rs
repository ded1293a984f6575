//! Turns a window of measurements into findings and a verdict. Nothing here touches the system, so
//! a live run and a saved file get the same answer. `docs/findings.md` gives each rule and its
//! thresholds.
//!
//! A diagnosis has four steps:
//!
//! 1. [`Explained`] works out what each process waited for, from the kernel's names for its waits,
//!    its stacks, and what [`engines`] knows about the functions in them.
//! 2. Each rule in `rules` is tried on each process alone, by its shares of time only.
//! 3. The processes that a rule picks are pooled by name and cgroup, so that 500 short children
//!    make one finding. The rule is then tried on the pool, which must also be large enough to
//!    matter.
//! 4. The findings are ranked by thread time lost, with a cause ahead of its effects. The first is
//!    the verdict. If there is none, `verdict` says where most of the time went.
//!
//! Unknown is never treated as zero. A rule that lacks a measurement is listed in
//! [`Diagnosis::not_judged`] rather than passing in silence.
//!
//! [`Judge`] and [`Incidents`] apply the same steps to a stream of windows, and [`compare`] to two
//! periods.

mod cache;
mod case;
pub mod compare;
mod cpu;
mod curve;
pub mod engines;
mod explained;
mod faults;
mod finding;
mod frames;
mod incidents;
mod judge;
mod kinds;
mod locks;
mod rule;
mod shape;
mod stalls;
mod storage;
#[cfg(test)]
mod tests;
mod verdict;
mod waits;

use std::collections::BTreeMap;

use pagestall_model::{Process, ProcessId, SECOND_NS, Window, seconds};

use self::case::{Case, lacks};
pub use self::cpu::throttled_ns;
pub use self::curve::{Curve, Fit, Outlook};
pub use self::explained::{Explained, Wait};
pub use self::finding::{Figures, Finding, NotJudged, Number};
pub use self::incidents::{Incident, Incidents};
pub use self::judge::{Judge, Judgement};
pub use self::kinds::{Kind, Reason};
use self::rule::Words;
pub use self::shape::{Access, Seen, Shape};
pub use self::verdict::{LeftOut, State};

/// The least thread time that a finding must cost, however short the window.
const LEAST_LOST_NS: u64 = 50_000_000;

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

/// The findings for the processes that `considered` picks, worst first, without the help of stacks.
fn findings(window: &Window, considered: impl Fn(&Process) -> bool) -> Vec<Finding> {
    explained_findings(&Explained::of(window, &[]), considered)
}

/// The findings for the processes that `considered` picks, worst first.
fn explained_findings(
    explained: &Explained,
    considered: impl Fn(&Process) -> bool,
) -> Vec<Finding> {
    let window = explained.window;
    let mut kinds = Vec::from(Kind::ALL);
    kinds.retain(|kind| lacks(window, kind.rule().needs).is_none());
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for (id, process) in active(explained, considered) {
        let case = Case::alone(explained, id, process);
        for kind in &kinds {
            let rule = kind.rule();
            if (rule.lost)(&case).is_some() {
                let key = (*kind, (rule.culprit)(&case), &process.name, &process.cgroup);
                pools.entry(key).or_default().push(id);
            }
        }
    }
    let judge = |((kind, culprit, _, _), members)| judge(explained, kind, culprit, members);
    let mut findings: Vec<_> = pools.into_iter().filter_map(judge).collect();
    credit_causes(&mut findings);
    findings.sort_by(|a, b| b.seconds_lost.total_cmp(&a.seconds_lost));
    put_victims_first(&mut findings);
    findings
}

/// Moves a noisy neighbour's own waits behind its victim's finding, unless they are over five times
/// as long. The harm that it does matters more than that it could run faster.
fn put_victims_first(findings: &mut [Finding]) {
    const SLOWED: [Kind; 3] = [Kind::CpuStarved, Kind::DiskBound, Kind::ColdFileFaults];
    for at in (0..findings.len()).rev() {
        let own = &findings[at];
        let is_victim = |it: &Finding| {
            it.kind == Kind::NoisyNeighbour
                && it.culprit.is_some_and(|it| own.processes.contains(&it))
                && own.seconds_lost <= 5.0 * it.seconds_lost
        };
        if SLOWED.contains(&own.kind)
            && let Some(victim) = findings[at..].iter().position(is_victim)
        {
            findings[at..=at + victim].rotate_left(1);
        }
    }
}

/// Credits a finding with all of another's time if it explains at least half of it, so that the
/// cause ranks ahead of its effect.
fn credit_causes(findings: &mut [Finding]) {
    const EXPLAINS: [(Kind, Kind); 4] = [
        (Kind::NoisyNeighbour, Kind::PageCacheThrash),
        (Kind::ReadAmplification, Kind::ColdFileFaults),
        (Kind::ExecutorStall, Kind::DiskBound),
        (Kind::DiskBound, Kind::ColdFileFaults),
    ];
    for (cause, effect) in EXPLAINS {
        for at in 0..findings.len() {
            let own = &findings[at];
            // Only a limit makes storage the cause of slow faults.
            if own.kind != cause || cause == Kind::DiskBound && own.reason != Some(Reason::IoLimit)
            {
                continue;
            }
            let is_explained = |it: &&Finding| {
                it.kind == effect
                    && it.processes.contains(&own.processes[0])
                    && it.seconds_lost <= 2.0 * own.seconds_lost
            };
            let explained = findings
                .iter()
                .filter(is_explained)
                .map(|it| it.seconds_lost);
            findings[at].seconds_lost = explained.fold(own.seconds_lost, f64::max);
        }
    }
}

/// The user processes that `considered` picks and that ran or waited for something.
fn active<'a>(
    explained: &'a Explained,
    considered: impl Fn(&Process) -> bool,
) -> impl Iterator<Item = (ProcessId, &'a Process)> {
    let all = explained
        .window
        .processes
        .iter()
        .map(|(id, process)| (*id, process));
    all.filter(move |(id, it)| {
        it.job.is_none()
            && !it.is_the_rest()
            && considered(it)
            && (it.usage.active_ns() > 0 || !explained.waits(*id).is_empty())
    })
}

/// The least thread time that a finding must cost in this window.
fn least_lost_ns(window: &Window) -> u64 {
    LEAST_LOST_NS.max(yardstick_ns(window) / 20)
}

/// The length of the window, capped at a minute, against which a stall's size is measured. The cap
/// keeps a short stall from vanishing in a report of the hour around it.
fn yardstick_ns(window: &Window) -> u64 {
    window.duration_ns.min(60 * SECOND_NS)
}

fn together(window: &Window, members: &[ProcessId]) -> Process {
    Process::together(members.iter().map(|id| &window.processes[id]))
}

/// Applies the rule for `kind` to a pool of processes.
fn judge(
    explained: &Explained,
    kind: Kind,
    culprit: Option<ProcessId>,
    members: Vec<ProcessId>,
) -> Option<Finding> {
    let window = explained.window;
    let (rule, pooled) = (kind.rule(), together(window, &members));
    let case = Case::pooled(explained, &members, &pooled);
    let leniency = (rule.leniency)(&case);
    let lost = (rule.lost)(&case).filter(|lost| *lost >= least_lost_ns(window) / leniency)?;
    let mut figures = Figures::default();
    let words = (rule.words)(&case, &mut figures);
    Some(Finding {
        advice: advice(&case, kind, &words),
        kind,
        reason: words.reason,
        subject: words.subject,
        processes: members,
        culprit: culprit.or(words.culprit),
        seconds_lost: seconds(lost),
        summary: words.summary,
        evidence: words.evidence,
        figures,
    })
}

/// Joins the parts of a finding's advice: the operator's remedy, then the engine's own advice or
/// else the general advice for programmers, then a command that tests it.
fn advice(case: &Case, kind: Kind, words: &Words) -> String {
    let engines = || case.explained.engines(case.members[0]);
    let own = engines().find_map(|it| it.advice(Some(kind), words.reason, words.subject.as_ref()));
    let more = match (own, engines().find(|it| it.server)) {
        (Some(own), _) => own,
        (None, None) => &words.advice,
        (None, Some(server)) if words.remedy.is_empty() => {
            server.advice(None, None, None).unwrap_or(&words.advice)
        }
        (None, Some(_)) => "",
    };
    // A trial compares ways of reading, which the user of a packaged server cannot change.
    let proof = if engines().any(|it| it.server) {
        ""
    } else {
        &words.proof
    };
    let parts = [&words.remedy, more, proof];
    Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join(" ")
}

/// The rules that could not be applied. Either the host lacks a measurement that they need, or they
/// could not see enough of a pool that is large enough for a finding and has none of that kind.
fn not_judged(
    explained: &Explained,
    considered: impl Fn(&Process) -> bool,
    findings: &[Finding],
) -> Vec<NotJudged> {
    let window = explained.window;
    let mut whys = Kind::ALL.map(|kind| lacks(window, kind.rule().needs));
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for (id, process) in active(explained, considered) {
        let key = (&process.name, &process.cgroup);
        pools.entry(key).or_default().push(id);
    }
    for members in pools.into_values() {
        let pooled = together(window, &members);
        let case = Case::pooled(explained, &members, &pooled);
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
