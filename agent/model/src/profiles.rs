//! Adds the detail of triggered profiles to a period from the daemon's record.
//!
//! The record has totals for all of the period, but no files, wait objects or stacks. Triggered
//! profiles have those, but for only part of the time. Waits and stacks are therefore scaled to the
//! period's totals, while files keep the figures that the profiles measured.

use std::collections::BTreeMap;

use super::{
    Awaited, Cause, Detail, Period, Process, ProcessId, Stack, Waited, WaitedFor, What, Window,
};

/// How many files are kept for each process in each profile.
const FILES: usize = 32;
const MOST_STACKS: usize = 1 << 16;

/// The sum of some triggered profiles.
#[derive(Default)]
pub struct Profiles {
    window: Window,
    stacks: Vec<Stack>,
    count: usize,
    unwound: bool,
}

impl Profiles {
    pub fn add(&mut self, mut profile: Period) {
        let window = &mut profile.window;
        window.processes.retain(|_, it| it.detailed);
        for process in window.processes.values_mut() {
            process.keep_costliest_files(FILES);
            process.by_thread_name.clear();
        }
        let used = window.processes.values().flat_map(Process::all_files);
        window.files = used
            .filter_map(|id| Some((id, window.files.get(&id)?.clone())))
            .collect();
        self.window.absorb(window);
        self.stacks.extend(profile.stacks.into_iter().flatten());
        if self.stacks.len() > MOST_STACKS {
            self.stacks.sort_by_key(|it| std::cmp::Reverse(it.ns));
            self.stacks.truncate(MOST_STACKS / 2);
        }
        self.unwound |= profile.about.is_some_and(|it| it.unwound);
        self.count += 1;
    }

    /// Gives `period` the files, waits, preemptors and stacks of the profiles.
    pub fn add_detail_to(mut self, period: &mut Period) {
        period.detail = Detail::Profiles {
            count: self.count,
            ns: self.window.duration_ns,
        };
        for (id, seen) in self.window.processes {
            let id = period.resolve(id);
            if let Some(process) = period.window.processes.get_mut(&id) {
                add_detail(seen, process);
            }
        }
        period.window.files.extend(self.window.files);
        self.window
            .disks
            .extend(std::mem::take(&mut period.window.disks));
        period.window.disks = self.window.disks;
        if self.count > 0 {
            self.stacks
                .iter_mut()
                .for_each(|it| it.process = period.resolve(it.process));
            period.stacks = Some(self.stacks);
            period
                .about
                .iter_mut()
                .for_each(|it| it.unwound = self.unwound);
            period.fit_stacks();
        }
    }
}

fn scaled(amount: u64, to: u64, from: u64) -> u64 {
    (amount as f64 * to as f64 / from.max(1) as f64) as u64
}

/// Copies one process's detail from the profiles. Its waits keep the period's totals, split in the
/// proportions that the profiles saw.
fn add_detail(seen: Process, process: &mut Process) {
    for (file, usage) in &seen.files {
        *process.files.entry(*file).or_default() += usage;
    }
    let [queued, seen_queued] = [&*process, &seen].map(|it| it.usage.preemptor_ns.total());
    process.preempted_by = seen
        .preempted_by
        .iter()
        .map(|(id, ns)| (*id, scaled(*ns, queued, seen_queued)))
        .collect();
    (process.programs, process.mapped_bytes) = (seen.programs, seen.mapped_bytes);

    let mut named = seen.waited;
    for (awaited, waited) in &seen.waiting {
        *named.entry(*awaited).or_default() += waited;
    }
    let (whole, part) = (by_what(&process.waited), by_what(&named));
    process.waited.retain(|it, _| !part.contains_key(&it.what));
    for (awaited, waited) in named {
        let (to, from) = (
            whole.get(&awaited.what).unwrap_or(&part[&awaited.what]),
            &part[&awaited.what],
        );
        let waited = Waited {
            ns: scaled(waited.ns, to.ns, from.ns),
            count: scaled(waited.count, to.count, from.count),
        };
        process.waited.insert(awaited, waited);
    }
}

fn by_what(waits: &WaitedFor) -> BTreeMap<What, Waited> {
    let mut sums = BTreeMap::<_, Waited>::new();
    waits
        .iter()
        .for_each(|(awaited, waited)| *sums.entry(awaited.what).or_default() += waited);
    sums
}

/// The class of stacks that share a scale factor. Idle and futex time mixes stalls with waits for
/// work, so those are further divided by what was awaited.
fn class(stack: &Stack) -> (ProcessId, Cause, Option<What>) {
    let Awaited { what, .. } = stack.awaited;
    let is_mixed = matches!(stack.cause, Cause::Idle | Cause::Futex);
    (
        stack.process,
        stack.cause,
        is_mixed.then_some(if what.is_named() { what } else { What::Nothing }),
    )
}

impl Period {
    /// Scales stacks from a different stretch of time to the ledger's totals. A sleep that the
    /// ledger cannot name is never scaled up, because nothing shows that it went on.
    pub fn fit_stacks(&mut self) {
        let Some(stacks) = &mut self.stacks else {
            return;
        };
        stacks.retain(|it| self.window.processes.contains_key(&it.process));
        let mut sums = BTreeMap::<_, u64>::new();
        for stack in stacks.iter() {
            let sum = sums.entry(class(stack)).or_default();
            *sum = sum.saturating_add(stack.ns);
        }
        let target = |((id, cause, what), sum): (&(ProcessId, Cause, Option<What>), &u64)| {
            let process = &self.window.processes[id];
            let named = what
                .filter(|it| it.is_named())
                .and_then(|it| by_what(&process.waited).remove(&it));
            let wanted = named.map(|it| it.ns).or(what.map(|_| *sum));
            (
                (*id, *cause, *what),
                (
                    wanted
                        .unwrap_or(u64::MAX)
                        .min(process.usage.time_ns[*cause]),
                    *sum,
                ),
            )
        };
        let scales = BTreeMap::from_iter(sums.iter().map(target));
        for stack in stacks {
            let (to, from) = scales[&class(stack)];
            for amount in [&mut stack.ns, &mut stack.parked_ns, &mut stack.count] {
                *amount = scaled(*amount, to, from);
            }
        }
    }
}
