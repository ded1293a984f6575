//! Off-CPU stacks, from addresses to names.
//!
//! An address means something only while its process lives, and reading symbols is slow. So each
//! new stack is at once turned into offsets in files that are then held open, and names are looked
//! up when the window is over.

mod binaries;
mod locate;
mod symbols;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use crate::ledger::records::StackRecord;
use crate::ledger::tables::StackTotals;
use crate::model::{Cause, Period, ProcessId, Stack};
use locate::{Locator, Place};
use symbols::Symbols;

#[derive(Default)]
pub struct StackLog(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    locator: Locator,
    stacks: HashMap<u64, RawStack>,
}

/// Frames are innermost first.
struct RawStack {
    process: ProcessId,
    cause: Cause,
    kernel: Vec<u64>,
    user: Vec<Place>,
    /// The wait began before the probes did.
    seeded: bool,
    /// Whether it was left to frame pointers to end the user stack.
    walked: bool,
}

impl StackLog {
    pub fn new() -> Self {
        Self::default()
    }

    /// To be called with each new stack, as soon as it is seen.
    pub fn handler(&self) -> Box<dyn FnMut(&StackRecord) + Send> {
        let seen = Arc::clone(&self.0);
        Box::new(move |record| {
            let mut seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
            seen.add(record);
        })
    }

    /// The detailed processes' off-CPU time by stack: for each cause, at most the window's.
    pub fn finish(&self, period: &Period, totals: &HashMap<u64, StackTotals>) -> Vec<Stack> {
        let seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let timed = || {
            let stacks = seen.stacks.iter();
            stacks.filter_map(|(id, stack)| Some((stack, *totals.get(id)?)))
        };
        let symbols = Symbols::look_up(seen.locator.binaries(), timed().map(|(stack, _)| stack));
        let mut waits: HashMap<_, Vec<_>> = HashMap::new();
        for (stack, [asleep, queued]) in timed() {
            for (cause, ns) in [(stack.cause, asleep), (Cause::RunQueue, queued)] {
                let waits = waits
                    .entry((period.resolve(stack.process), cause))
                    .or_default();
                waits.push((stack, ns));
            }
        }

        // Stacks that differ only in their addresses become one.
        let mut named = BTreeMap::new();
        for ((id, cause), waits) in waits {
            let process = period
                .window
                .processes
                .get(&id)
                .filter(|process| process.detailed);
            let Some(process) = process.filter(|_| cause != Cause::OnCpu) else {
                continue;
            };
            for (stack, ns) in fit(waits, process.usage.time_ns[cause]) {
                let (user, kernel) = symbols.frames(stack);
                if ns > 0 && !(user.is_empty() && kernel.is_empty()) {
                    let key = (id, cause, user, kernel, symbols.is_cut_short(stack));
                    *named.entry(key).or_default() += ns;
                }
            }
        }
        let stack = |((process, cause, user, kernel, cut_short), ns)| Stack {
            process,
            cause,
            user,
            kernel,
            cut_short,
            ns,
        };
        named.into_iter().map(stack).collect()
    }
}

impl Seen {
    fn add(&mut self, record: &StackRecord) {
        if self.stacks.contains_key(&record.id) {
            return;
        }
        let addresses = call_sites(&record.user);
        let user = self.locator.locate(record, &addresses);
        let cause = Cause::ALL.get(record.cause as usize);
        let stack = RawStack {
            process: ProcessId(record.process),
            cause: cause.copied().unwrap_or(Cause::Other),
            kernel: call_sites(&record.kernel),
            seeded: record.seeded != 0,
            walked: record.seeded == 0
                && user
                    .as_ref()
                    .is_some_and(|user| user.len() < record.user.len()),
            user: user.unwrap_or_else(|| vec![Place::Unknown; addresses.len().min(1)]),
        };
        self.stacks.insert(record.id, stack);
    }
}

/// Cuts `waits` down to the window's `ledger` time. Stacks are timed from a little before the window
/// to a little after it, so the excess is mostly in waits that were already under way.
fn fit(mut waits: Vec<(&RawStack, u64)>, ledger: u64) -> Vec<(&RawStack, u64)> {
    let mut room = u128::from(ledger);
    for seeded in [false, true] {
        let alike = waits.iter_mut().filter(|(stack, _)| stack.seeded == seeded);
        let times = Vec::from_iter(alike.map(|(_, ns)| ns));
        let recorded: u128 = times.iter().map(|ns| u128::from(**ns)).sum();
        let kept = recorded.min(room);
        for ns in times {
            *ns = (u128::from(*ns) * kept / recorded.max(1)) as u64;
        }
        room -= kept;
    }
    waits
}

/// All frames but the first are return addresses, which may lie just past their function's end.
fn call_sites(frames: &[u64]) -> Vec<u64> {
    let used = frames.iter().take_while(|address| **address != 0);
    used.enumerate()
        .map(|(depth, address)| address - u64::from(depth > 0))
        .collect()
}
