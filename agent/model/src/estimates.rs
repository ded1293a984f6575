//! Estimates page-cache figures while their hooks are duty-cycled.
//!
//! Scaling the samples by time alone would be as noisy as the load is uneven. But each thread's
//! disk reads are always counted, so the samples need only give two ratios: the share of those
//! reads that goes through the page cache, and the share of that which is refaults. Only insertions
//! that no read explains, such as writes, are scaled by time.

use std::collections::HashMap;

use pagestall_ledger::thread::FOLIO_ORDERS;

use super::unreported::Unreported;
use super::{Counter, Direction, FaultKind, Figure, Name, ProcessId, Usage, Window};

/// A duty-cycled hook is attached for one part of the time in this many.
pub const DUTY_CYCLE_PARTS: u64 = 10;
const HALF_LIFE_SECONDS: f64 = 2.0;
/// How long the evidence of processes that read and insert nothing is kept.
const KEPT_SECONDS: f64 = 600.0;
const MOST_KINDS: usize = 4096;
/// The counters that the insertion hook also maintains.
const COUNTERS: [Counter; 5] = [
    Counter::RefaultBytes,
    Counter::ReturnedBytes,
    Counter::EstimatedRefaultBytes,
    Counter::SequentialBytes,
    Counter::Seeks,
];

/// Exponentially decaying sums for one name and cgroup. Sampled amounts are scaled up by time.
#[derive(Default)]
struct Evidence {
    inserted: f64,
    /// The bytes read while the hooks were attached. `read` is the bytes read at any time.
    read_while_attached: f64,
    read: f64,
    counters: [f64; COUNTERS.len()],
    folios: [f64; FOLIO_ORDERS],
    unreported: Unreported,
    idle_seconds: f64,
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl Evidence {
    fn decay(&mut self, seconds: f64) {
        let kept = 0.5_f64.powf(seconds / HALF_LIFE_SECONDS);
        let sums = [
            &mut self.inserted,
            &mut self.read_while_attached,
            &mut self.read,
        ];
        let sums = sums
            .into_iter()
            .chain(&mut self.counters)
            .chain(&mut self.folios);
        sums.for_each(|sum| *sum *= kept);
        self.unreported.decay(seconds);
        self.idle_seconds += seconds;
    }

    fn add(&mut self, usage: &Usage, read_while_attached: u64, scale: u64) {
        let scaled = |value: u64| (value * scale) as f64;
        self.inserted += scaled(usage.inserted_bytes);
        self.read_while_attached += scaled(read_while_attached);
        self.read += usage.block_bytes[Direction::Read] as f64;
        (self.counters.iter_mut().zip(COUNTERS)).for_each(|(sum, it)| *sum += scaled(usage[it]));
        (self.folios.iter_mut().zip(usage.folios.0)).for_each(|(sum, it)| *sum += scaled(it));
        self.unreported.add(usage);
        self.idle_seconds = 0.0;
    }

    fn complete(&self, usage: &mut Usage) {
        let cached = ratio(self.inserted, self.read_while_attached.max(self.inserted));
        // Reads that an I/O limit delayed are missing from `read_while_attached`.
        let unread = self.inserted - self.read_while_attached.max(cached * self.read);
        let inserted = cached * usage.block_bytes[Direction::Read] as f64
            + ratio(unread.max(0.0), self.inserted)
                * (usage.inserted_bytes * DUTY_CYCLE_PARTS) as f64;
        let with_that = |sum: f64| (inserted * ratio(sum, self.inserted)).round() as u64;
        usage.inserted_bytes = inserted as u64;
        usage.folios = self.folios.map(with_that).into();
        (COUNTERS.into_iter().zip(self.counters)).for_each(|(it, sum)| usage[it] = with_that(sum));
    }
}

/// Keeps evidence by name and cgroup, since a short process may fall between two sampling periods.
#[derive(Default)]
pub struct Estimator(HashMap<(Name, Option<Name>), Evidence>);

impl Estimator {
    /// Learns from every window, and fills in the insertions of a duty-cycled one. `sampled_reads`
    /// has the bytes that each process read while the hooks were attached.
    pub fn estimate(&mut self, window: &mut Window, sampled_reads: &HashMap<ProcessId, u64>) {
        let (seconds, is_duty_cycled) = (
            window.seconds(),
            window.sources.governed.contains(&Figure::Inserts),
        );
        let is_crowded = self.0.len() > MOST_KINDS;
        self.0.retain(|_, evidence| {
            let was_idle = evidence.idle_seconds > 0.0;
            evidence.decay(seconds);
            evidence.idle_seconds < KEPT_SECONDS && !(is_crowded && was_idle)
        });
        let mut readers = Vec::from_iter(window.processes.iter_mut());
        readers
            .retain(|(_, it)| it.usage.inserted_bytes + it.usage.block_bytes[Direction::Read] > 0);
        for (id, process) in &readers {
            let evidence = self
                .0
                .entry((process.name.clone(), process.cgroup.clone()))
                .or_default();
            let usage = &process.usage;
            match is_duty_cycled {
                true => evidence.add(
                    usage,
                    sampled_reads.get(id).copied().unwrap_or(0),
                    DUTY_CYCLE_PARTS,
                ),
                false => evidence.add(usage, usage.block_bytes[Direction::Read], 1),
            }
        }
        for (_, process) in readers.into_iter().filter(|_| is_duty_cycled) {
            let evidence = &self.0[&(process.name.clone(), process.cgroup.clone())];
            evidence.complete(&mut process.usage);
        }
    }

    /// Gives each process its best figure for refaults. Call it after [`Self::estimate`], once the
    /// window has its files and cgroups.
    pub fn complete_refaults(&mut self, window: &mut Window) {
        window.scale_duty_cycled_refaults();
        let has_targets = window.processes.values().any(|it| it.detailed);
        for process in window.processes.values_mut() {
            if process.usage.inserted_bytes > 0
                && let Some(evidence) = self
                    .0
                    .get_mut(&(process.name.clone(), process.cgroup.clone()))
            {
                evidence
                    .unreported
                    .complete(process, window.host.page_bytes);
            }
            if process.usage[Counter::EstimatedRefaultBytes] > 0 && process.detailed == has_targets
            {
                window.sources.inferred.insert(Figure::Refaults);
            }
        }
    }
}

impl Window {
    /// Corrects the fault kinds of a duty-cycled window. While the hook is detached, a write to a
    /// read-only page is miscounted as an anonymous fault.
    pub fn estimate_fault_kinds(&mut self) {
        if self.sources.governed.contains(&Figure::AnonFaults) {
            for faults in self.processes.values_mut().map(|it| &mut it.usage.faults) {
                let missed = (faults[FaultKind::Unknown] * (DUTY_CYCLE_PARTS - 1))
                    .min(faults[FaultKind::Anon]);
                faults[FaultKind::Unknown] += missed;
                faults[FaultKind::Anon] -= missed;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use pagestall_ledger::mix;

    use super::*;
    use crate::SECOND_NS;

    /// The parts of a load's bytes, in percent.
    #[derive(Clone, Copy, Default)]
    struct Load {
        cached: u64,
        direct: u64,
        written: u64,
        /// Cached, and read by a kernel worker on its behalf.
        held_back: u64,
    }

    /// The estimated inserts and refaults of two minutes, in percent of the load's bytes. Its speed varies
    /// from one tenth of a second to the next, and half of what it reads through the cache is a refault.
    fn estimated(load: Load) -> [f64; 2] {
        let (mut estimator, mut sum, mut all) = (Estimator::default(), Usage::default(), 0);
        for second in 0..120 {
            let tenths =
                [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].map(|it| (50 + mix(second, it << 32) % 100) << 10);
            let (whole, sampled) = (
                tenths.iter().sum::<u64>(),
                tenths[(mix(second, 99) % 10) as usize],
            );
            let mut window = Window {
                duration_ns: SECOND_NS,
                ..Window::default()
            };
            window.sources.governed.insert(Figure::Inserts);
            let usage = &mut window.processes.entry(ProcessId(1)).or_default().usage;
            usage.block_bytes[Direction::Read] =
                whole * (load.cached + load.direct + load.held_back);
            usage.inserted_bytes = sampled * (load.cached + load.written + load.held_back);
            usage[Counter::RefaultBytes] = sampled * (load.cached + load.held_back) / 2;
            let reads = HashMap::from([(ProcessId(1), sampled * (load.cached + load.direct))]);
            estimator.estimate(&mut window, &reads);
            sum += &window.processes[&ProcessId(1)].usage;
            all += whole;
        }
        [sum.inserted_bytes, sum[Counter::RefaultBytes]].map(|it| it as f64 / all as f64)
    }

    #[test]
    fn reads_are_estimated_exactly_and_writes_from_the_samples() {
        let none = Load::default();
        for (load, truth, error) in [
            (
                Load {
                    cached: 100,
                    ..none
                },
                [100.0, 50.0],
                0.01,
            ),
            (
                Load {
                    direct: 100,
                    ..none
                },
                [0.0, 0.0],
                0.0,
            ),
            (
                Load {
                    cached: 30,
                    direct: 70,
                    ..none
                },
                [30.0, 15.0],
                0.01,
            ),
            (
                Load {
                    written: 100,
                    ..none
                },
                [100.0, 0.0],
                6.0,
            ),
            (
                Load {
                    cached: 50,
                    written: 50,
                    ..none
                },
                [100.0, 25.0],
                6.0,
            ),
            (
                Load {
                    cached: 30,
                    held_back: 70,
                    ..none
                },
                [100.0, 50.0],
                8.0,
            ),
        ] {
            let got = estimated(load);
            assert!(
                (0..2).all(|it| (got[it] - truth[it]).abs() <= error),
                "{got:?} for {truth:?}"
            );
        }
    }
}
