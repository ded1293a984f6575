//! Decides when to take a triggered profile, and of which processes. Times are from the steady clock.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use pagestall_diagnose::{Judgement, Kind};
use pagestall_model::{Process, ProcessId, SECOND_NS, Window};

/// How long before the same finding of the same group can trigger another profile.
const COOLDOWN_NS: u64 = 300 * SECOND_NS;
/// The rate limit: one profile in this time, after a burst of up to `BURST`.
const INTERVAL_NS: u64 = 120 * SECOND_NS;
const BURST: u64 = 3;
/// The most processes of one group in a profile, and of all groups.
const MOST_OF_A_GROUP: usize = 128;
const MOST_PIDS: usize = 256;

#[derive(Default)]
pub struct Trigger {
    /// When each finding of each group last triggered a profile.
    last_triggered: HashMap<(Kind, ProcessId), u64>,
    /// When the rate limiter will allow a full burst again.
    refilled_at: u64,
}

impl Trigger {
    pub fn is_allowed(&self, now: u64) -> bool {
        self.refilled_at <= now + (BURST - 1) * INTERVAL_NS
    }

    /// Lets the findings that have triggered a profile do so again.
    pub fn forget_findings(&mut self) {
        self.last_triggered.clear();
    }

    /// The pids to profile: those of all groups that have a finding and are still busy in `recorded`,
    /// and of their culprits. It is empty unless at least one of those findings is new. `latest` is an
    /// untrimmed window, which has the members of pools.
    pub fn choose(
        &mut self,
        now: u64,
        recorded: &Window,
        latest: &Window,
        recent: &Judgement,
    ) -> BTreeSet<u32> {
        self.last_triggered.retain(|_, at| now - *at < COOLDOWN_NS);
        let (mut pids, mut findings) = (Vec::new(), Vec::new());
        for finding in recent.findings.iter().filter(|it| it.kind != Kind::Killed) {
            let first = &recent.window.processes[&finding.processes[0]];
            let members = recorded.processes.values().filter(|it| it.is_like(first));
            let is_busy = members.map(Process::weight).sum::<u64>() > recorded.duration_ns / 100;
            if !is_busy {
                continue;
            }
            let victims = pids_of(latest, |_, it| it.is_like(first));
            if !victims.is_empty() {
                let is_culprit = |id, it: &Process| {
                    finding
                        .culprit
                        .is_some_and(|culprit| [id, it.pool_id()].contains(&culprit))
                };
                pids.extend(pids_of(latest, is_culprit).into_iter().chain(victims));
                findings.push((finding.kind, first.pool_id()));
            }
        }
        if findings
            .iter()
            .all(|it| self.last_triggered.contains_key(it))
        {
            return BTreeSet::new();
        }
        self.last_triggered
            .extend(findings.into_iter().map(|it| (it, now)));
        self.refilled_at = self.refilled_at.max(now) + INTERVAL_NS;
        pids.into_iter().take(MOST_PIDS).collect()
    }
}

/// The pids that let a profile see the processes that `picks` accepts: the parents of those that have
/// exited, since it follows their next children, and then the busiest of the living.
fn pids_of(window: &Window, picks: impl Fn(ProcessId, &Process) -> bool) -> Vec<u32> {
    let picked = window.processes.iter().filter(|(id, it)| picks(**id, it));
    let (exited, mut living): (Vec<_>, Vec<_>) = picked.map(|it| it.1).partition(|it| it.exited);
    living.sort_by_cached_key(|it| Reverse(it.weight()));
    let parents = BTreeSet::from_iter(exited.iter().filter_map(|it| it.parent));
    let all = parents
        .iter()
        .filter_map(|it| window.processes.get(it))
        .chain(living);
    let all = all.filter(|it| !it.exited && it.job.is_none());
    all.map(|it| it.pid).take(MOST_OF_A_GROUP).collect()
}

#[cfg(test)]
mod tests {
    use pagestall_diagnose::Judge;
    use pagestall_model::{Cause, Name, Selection, Trimmer};

    use super::*;

    /// A second in which a process of this name waits for the disk throughout.
    fn stalled(name: &str) -> Window {
        let mut window = Window {
            duration_ns: SECOND_NS,
            ..Window::default()
        };
        let process = window.processes.entry(ProcessId(7)).or_default();
        (process.pid, process.name) = (u32::MAX, Name::new(name));
        process.usage.time_ns[Cause::DiskIo] = SECOND_NS;
        window
    }

    fn seconds_of_profiles(windows_at: impl Fn(u64) -> (Window, Window)) -> Vec<u64> {
        let mut trigger = Trigger::default();
        Vec::from_iter((0..700).filter(|at| {
            let (now, (window, recent)) = ((1000 + at) * SECOND_NS, windows_at(*at));
            let mut judge = Judge::default();
            judge.add(&Trimmer::default().trim(&recent));
            let recent = judge.take(&Selection::default());
            trigger.is_allowed(now) && !trigger.choose(now, &window, &window, &recent).is_empty()
        }))
    }

    #[test]
    fn profiles_are_rate_limited_whatever_the_findings() {
        assert_eq!(
            seconds_of_profiles(|_| (stalled("same"), stalled("same"))),
            [0, 300, 600]
        );
        let ever_new = |at: u64| (stalled(&at.to_string()), stalled(&at.to_string()));
        assert_eq!(
            seconds_of_profiles(ever_new),
            [0, 1, 2, 120, 240, 360, 480, 600]
        );
        assert_eq!(
            seconds_of_profiles(|_| (Window::default(), stalled("over"))),
            [0; 0]
        );
    }

    #[test]
    fn short_lived_workers_are_profiled_through_their_parent() {
        let mut window = stalled("worker");
        let worker = window.processes.get_mut(&ProcessId(7)).unwrap();
        (worker.exited, worker.parent) = (true, Some(ProcessId(8)));
        window.processes.entry(ProcessId(8)).or_default().pid = 42;
        let mut judge = Judge::default();
        judge.add(&Trimmer::default().trim(&window));
        let recent = judge.take(&Selection::default());
        assert_eq!(
            Trigger::default().choose(0, &window, &window, &recent),
            [42].into()
        );
    }
}
