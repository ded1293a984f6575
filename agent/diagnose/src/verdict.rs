//! The one-sentence verdict for a window that has no finding.

use std::collections::BTreeMap;

use pagestall_ledger::keys;
use pagestall_model::{Cause, Process, ProcessId, Turns, Usage, What, describe_pids, units};

use super::arithmetic::at_least;
use super::evidence::in_function;
use super::wait::longest_by;
use super::{Explained, Kind, NotJudged, Wait};

keys! {
    State {
        /// There is a finding.
        Stalled = "stalled",
        Idle = "idle",
        Busy = "busy",
        /// The threads waited, but no rule names the cause.
        Waiting = "waiting",
        /// The work was done by unwatched processes, or no target was alive.
        Unseen = "unseen",
    }
}

/// The targets' busy descendants that were not watched.
pub struct LeftOut {
    pub count: usize,
    pub active_less_futex_ns: u64,
    /// The pids of the targets that they descend from.
    pub pids: Vec<u32>,
}

impl LeftOut {
    pub(super) fn of(explained: &Explained, considered: impl Fn(&Process) -> bool) -> Option<Self> {
        let (window, mut left_out) = (
            explained.window,
            Self {
                count: 0,
                active_less_futex_ns: 0,
                pids: Vec::new(),
            },
        );
        let mut waited = 0;
        for (id, process) in window.processes.iter().filter(|(_, it)| !it.detailed) {
            let ancestor = process.ancestor.and_then(|it| window.processes.get(&it));
            if let Some(ancestor) = ancestor.filter(|it| considered(it)) {
                left_out.count += process.count() as usize;
                left_out.active_less_futex_ns += process.usage.active_less_futex_ns();
                left_out.pids.push(ancestor.pid);
                waited += explained.waits(*id).iter().map(|it| it.ns).sum::<u64>();
            }
        }
        left_out.pids.sort_unstable();
        left_out.pids.dedup();
        (left_out.active_less_futex_ns + waited > window.duration_ns / 500).then_some(left_out)
    }

    pub fn words(&self) -> String {
        format!(
            "{} had {} outside the watch, busy for {}: `pagestall attribute --tree --pid {}` includes them.",
            describe_pids(&self.pids),
            units::plural(self.count, "descendant", "descendants"),
            units::nanos(self.active_less_futex_ns),
            Vec::from_iter(self.pids.iter().take(8).map(u32::to_string)).join(",")
        )
    }
}

pub fn without_findings(
    explained: &Explained,
    considered: impl Fn(&Process) -> bool,
    not_judged: &[NotJudged],
    left_out: Option<&LeftOut>,
) -> (State, String) {
    let window = explained.window;
    let processes = BTreeMap::from_iter(window.processes.iter().filter(|it| considered(it.1)));
    if processes.is_empty() {
        return (
            State::Unseen,
            "Nothing to judge: no process of the target was alive in the window.".to_owned(),
        );
    }
    let mut usage = Usage::sum(processes.values().map(|process| &process.usage));
    let idle = processes
        .keys()
        .map(|id| explained.idle_on_ring_ns(**id))
        .sum();
    usage.time_ns[Cause::IoUring] = usage.time_ns[Cause::IoUring].saturating_sub(idle);
    if let Some(left_out) =
        left_out.filter(|it| it.active_less_futex_ns >= usage.active_less_futex_ns())
    {
        return (
            State::Unseen,
            format!(
                "Its children do the work, and were not watched: {}",
                left_out.words()
            ),
        );
    }
    let waits = Vec::from_iter(processes.keys().flat_map(|id| explained.waits(**id)));
    let site = |causes: &[Cause]| site(explained, causes, |id| processes.contains_key(&id));
    let (state, mut verdict) = judge(&usage, &waits, window.duration_ns, site);
    if !not_judged.is_empty() {
        let (unjudged, all) = (not_judged.len(), Kind::COUNT);
        verdict +=
            &format!(" However, {unjudged} of the {all} kinds of stall could not be judged.");
    }
    (state, verdict)
}

/// Classifies the time as idle, busy or waiting, and says so in a sentence.
fn judge(
    usage: &Usage,
    waits: &[&Wait],
    duration: u64,
    site: impl Fn(&[Cause]) -> String,
) -> (State, String) {
    let (ran, less_futex) = (usage.time_ns[Cause::OnCpu], usage.active_less_futex_ns());
    let running = ran + usage.time_ns[Cause::RunQueue];
    // Threads that take turns may be contending for a lock, or may be a pool handing work on.
    let held = waits.iter().copied();
    let held = held.filter(|it| it.is_idle_or_futex() && (it.is_stall() || it.turns != Turns::No));
    let held_ns: u64 = held.clone().map(|it| it.ns).sum();
    let with_stalls = less_futex + held_ns;
    if !at_least(with_stalls, 5, duration) {
        let place = site(&[Cause::Idle, Cause::Futex]);
        return (
            State::Idle,
            format!("Idle: its threads slept or waited for work nearly all the time{place}."),
        );
    }
    // If it keeps a whole CPU busy, its threads' waits for one another do not count against it.
    if at_least(running, 60, less_futex) && (held_ns < running || at_least(ran, 90, duration)) {
        let (cpus, place) = (units::share(ran, duration), site(&[Cause::OnCpu]));
        let (state, lead) = if cpus < 0.1 {
            (State::Idle, "Mostly idle")
        } else {
            (State::Busy, "Busy, not stalled")
        };
        return (
            state,
            format!("{lead}: it kept {cpus:.2} CPUs busy{place}."),
        );
    }
    let sleeps = Cause::ALL.into_iter().filter(|it| {
        !matches!(
            it,
            Cause::OnCpu | Cause::RunQueue | Cause::Idle | Cause::Futex
        )
    });
    let cause = sleeps
        .max_by_key(|it| usage.time_ns[*it])
        .unwrap_or(Cause::Other);
    let (is_known, what) = if held_ns > usage.time_ns[cause] {
        let (what, object) = longest_by(held.clone(), |it| Some((it.charged_to(), &it.object)))
            .unwrap_or((What::Futex, &None));
        let (share, place) = (units::percent(held_ns, with_stalls), in_function(held));
        match (what, object) {
            (What::Futex | What::Semaphore, _) => (
                false,
                format!("threads waited for one another{place}, for {share} of the time"),
            ),
            (_, Some(object)) => (
                true,
                format!(
                    "{share} of the time went to {} on {object}{place}",
                    what.key()
                ),
            ),
            _ => (
                true,
                format!("{share} of the time went to {}{place}", what.key()),
            ),
        }
    } else {
        let share = units::percent(usage.time_ns[cause], with_stalls);
        let is_known = !matches!(
            cause,
            Cause::Other | Cause::KernelLock | Cause::IoUring | Cause::AnonFault
        );
        (
            is_known,
            format!(
                "{share} of the time went to {}{}",
                cause.key(),
                site(&[cause])
            ),
        )
    };
    let lead = if is_known {
        "Waiting, but not enough for a finding"
    } else {
        "Waiting for an unknown reason"
    };
    (State::Waiting, format!("{lead}: {what}."))
}

/// A clause that names the call site with the most time in `causes`, or nothing without stacks.
fn site(explained: &Explained, causes: &[Cause], considered: impl Fn(ProcessId) -> bool) -> String {
    let mut sites = BTreeMap::<_, u64>::new();
    let stacks = explained.stacks().map(|it| it.0);
    for stack in stacks.filter(|it| causes.contains(&it.cause) && considered(it.process)) {
        *sites.entry(explained.call_site(stack)).or_default() += stack.ns;
    }
    let site = sites.into_iter().max_by_key(|it| it.1).and_then(|it| it.0);
    site.map(|it| format!(", mainly in {it}"))
        .unwrap_or_default()
}
