//! From a window to findings. Pure; `docs/findings.md` gives each rule and threshold.
//!
//! A rule first judges each process by its shares of time alone. Those that it picks are then
//! pooled by name and cgroup, so that 500 short children make one finding, and the pool must also
//! be large enough to matter.

mod cache;
mod case;
mod faults;
#[cfg(test)]
mod tests;
mod waits;

use std::collections::BTreeMap;

use self::case::{Case, Words};
use crate::model::{Cause, Finding, Kind, Process, Usage, Window, seconds};
use crate::units;

struct Rule {
    kind: Kind,
    /// The time lost, if the rule applies.
    lost: fn(&Case) -> Option<u64>,
    words: fn(&Case) -> Words,
}

/// Of two that lose the same time, the earlier says more.
#[rustfmt::skip]
const RULES: [Rule; Kind::COUNT] = [
    Rule { kind: Kind::NoisyNeighbour, lost: cache::neighbour, words: cache::neighbour_words },
    Rule { kind: Kind::PageCacheThrash, lost: cache::thrash, words: cache::thrash_words },
    Rule { kind: Kind::PageCacheContention, lost: cache::contention, words: cache::contention_words },
    Rule { kind: Kind::ExecutorStall, lost: waits::executor, words: waits::executor_words },
    Rule { kind: Kind::ColdFileFaults, lost: faults::cold, words: faults::cold_words },
    Rule { kind: Kind::ReadAmplification, lost: faults::amplification, words: faults::amplification_words },
    Rule { kind: Kind::FileFaultStorm, lost: faults::file_storm, words: faults::file_storm_words },
    Rule { kind: Kind::AnonFaultStorm, lost: faults::anon_storm, words: faults::anon_storm_words },
    Rule { kind: Kind::FaultConvoy, lost: waits::convoy, words: waits::convoy_words },
    Rule { kind: Kind::MmapLockContention, lost: waits::mmap_lock, words: waits::mmap_lock_words },
    Rule { kind: Kind::DirtyThrottling, lost: waits::dirty, words: waits::dirty_words },
    Rule { kind: Kind::DiskBound, lost: waits::disk, words: waits::disk_words },
    Rule { kind: Kind::CpuStarved, lost: waits::starved, words: waits::starved_words },
];

/// A finding must cost this much, and a twentieth of the window.
const LEAST_LOST_NS: u64 = 50_000_000;

/// What ails the processes that `considered` picks, worst first.
pub fn findings(window: &Window, considered: impl Fn(&Process) -> bool) -> Vec<Finding> {
    let processes = window
        .processes
        .iter()
        .filter(|(_, process)| process.job.is_none() && considered(process));
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for (id, process) in processes.filter(|(_, process)| process.usage.active_ns() > 0) {
        let case = Case::alone(window, *id, process);
        for (index, rule) in RULES
            .iter()
            .enumerate()
            .filter(|(_, rule)| (rule.lost)(&case).is_some())
        {
            let culprit = cache::culprit(&case).filter(|_| rule.kind == Kind::NoisyNeighbour);
            let key = (
                index,
                culprit.map(|(id, ..)| id),
                &process.name,
                &process.cgroup,
            );
            pools.entry(key).or_default().push(*id);
        }
    }
    let mut findings = Vec::new();
    for ((index, culprit, ..), members) in pools {
        let rule = &RULES[index];
        let pooled = Process::together(members.iter().map(|id| &window.processes[id]));
        let case = Case::pooled(window, &members, &pooled);
        // A victim may be a small tenant that seldom runs.
        let leniency = if culprit.is_some() { 5 } else { 1 };
        let least = LEAST_LOST_NS.max(window.duration_ns / 20) / leniency;
        if let Some(lost) = (rule.lost)(&case).filter(|lost| *lost >= least) {
            let Words {
                summary,
                evidence,
                advice,
            } = (rule.words)(&case);
            findings.push(Finding {
                kind: rule.kind,
                processes: members,
                culprit,
                seconds_lost: seconds(lost),
                summary,
                evidence,
                advice,
            });
        }
    }
    findings.sort_by(|a, b| b.seconds_lost.total_cmp(&a.seconds_lost));
    findings
}

/// The answer in a sentence, also when there is no finding.
pub fn verdict(window: &Window, findings: &[Finding]) -> String {
    if let Some(worst) = findings.first() {
        // Where one finding explains another, it makes the better headline.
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
        return findings
            .iter()
            .find(explains)
            .unwrap_or(worst)
            .summary
            .clone();
    }
    let targets = window.targets();
    let usage = Usage::sum(targets.iter().map(|(_, process)| &process.usage));
    if targets.is_empty() {
        return "Nothing to judge: no process of the target was alive in the window.".to_owned();
    }
    if usage.active_ns() < window.duration_ns / 100 {
        return "No stall found: the threads were idle or parked nearly throughout.".to_owned();
    }
    let working = Cause::ALL
        .into_iter()
        .filter(|cause| *cause != Cause::Futex);
    let largest = working
        .max_by_key(|cause| usage.active_in(*cause))
        .unwrap_or(Cause::OnCpu);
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
        verdict += &format!(
            " Threads also waited {} for one another.",
            units::nanos(waited)
        );
    }
    verdict
}
