//! Applies the rules to a window's processes.

use std::collections::BTreeMap;

use pagestall_model::{Process, ProcessId, Window, seconds};

use super::case::Case;
use super::evidence::lacks;
use super::pools::{active, by_name_and_cgroup, least_lost_ns, together};
use super::ranking::rank;
use super::rules::{self, Wording};
use super::{Explained, Figures, Finding, Kind, NotJudged};

/// The findings for the processes that `considered` picks, worst first, without the help of stacks.
pub fn findings(window: &Window, considered: impl Fn(&Process) -> bool) -> Vec<Finding> {
    explained_findings(&Explained::of(window, &[]), considered)
}

/// The findings for the processes that `considered` picks, worst first.
pub fn explained_findings(
    explained: &Explained,
    considered: impl Fn(&Process) -> bool,
) -> Vec<Finding> {
    let window = explained.window;
    let mut kinds = Vec::from(Kind::ALL);
    kinds.retain(|kind| lacks(window, rules::of(*kind).needs).is_none());
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for (id, process) in active(explained, considered) {
        let case = Case::alone(explained, id, process);
        for kind in &kinds {
            let rule = rules::of(*kind);
            if (rule.lost)(&case).is_some() {
                let key = (*kind, (rule.culprit)(&case), &process.name, &process.cgroup);
                pools.entry(key).or_default().push(id);
            }
        }
    }
    let judge = |((kind, culprit, _, _), members)| judge(explained, kind, culprit, members);
    let mut findings: Vec<_> = pools.into_iter().filter_map(judge).collect();
    rank(&mut findings);
    findings
}

/// Applies the rule for `kind` to a pool of processes.
fn judge(
    explained: &Explained,
    kind: Kind,
    culprit: Option<ProcessId>,
    members: Vec<ProcessId>,
) -> Option<Finding> {
    let window = explained.window;
    let (rule, pooled) = (rules::of(kind), together(window, &members));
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
fn advice(case: &Case, kind: Kind, words: &Wording) -> String {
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
pub fn not_judged(
    explained: &Explained,
    considered: impl Fn(&Process) -> bool,
    findings: &[Finding],
) -> Vec<NotJudged> {
    let window = explained.window;
    let mut whys = Kind::ALL.map(|kind| lacks(window, rules::of(kind).needs));
    for members in by_name_and_cgroup(explained, considered) {
        let pooled = together(window, &members);
        let case = Case::pooled(explained, &members, &pooled);
        for (kind, why) in Kind::ALL.into_iter().zip(&mut whys) {
            let names_it = |it: &Finding| it.kind == kind && members.contains(&it.processes[0]);
            if why.is_none() && case.active_less_queue_ns() >= least_lost_ns(window) {
                *why =
                    (rules::of(kind).blind_spot)(&case).filter(|_| !findings.iter().any(names_it));
            }
        }
    }
    let by_kind = Kind::ALL.into_iter().zip(whys);
    by_kind
        .filter_map(|(kind, why)| Some(NotJudged { kind, why: why? }))
        .collect()
}
