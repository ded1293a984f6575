//! Puts findings in order: by thread time lost, with causes ahead of their effects.

use super::{Finding, Kind, Reason};

/// Sorts `findings`, worst first. A cause may be credited with the time of its effect.
pub fn rank(findings: &mut [Finding]) {
    credit_causes(findings);
    findings.sort_by(|a, b| b.seconds_lost.total_cmp(&a.seconds_lost));
    put_victims_first(findings);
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
