//! Divides a cgroup's refault count among its processes, where their own counts are only sampled or
//! duty-cycled.
//!
//! The sample knows only of evictions since the probes started, and forgets old ones. Refaults that
//! it missed are given to a process only on evidence: either that process was seen to refault, or
//! the others in its cgroup did not read enough to account for the total.

use pagestall_ledger::refault::STRIDE;

use super::{Counter, Figure, MemoryGroup, Name, Process, Usage, Window};

/// A shortfall below this share of the cgroup's count is put down to sampling error.
const LEAST_MISSED: f64 = 0.1;
/// The count lags by about this much, however small it is.
const LAG_BYTES: f64 = (1 << 20) as f64;
/// Fewer than sixteen sampled pages are too few to scale from.
const LEAST_SAMPLED_BYTES: u64 = 4 << 20;
/// A duty-cycled count is off by no more than this factor. Any remainder belongs to processes that
/// fell between the sampling periods.
const MOST_SCALE: f64 = 2.0;

fn is_counted(process: &Process, path: &Name, group: &MemoryGroup) -> bool {
    match &process.cgroup {
        Some(cgroup) if group.counts_descendants => cgroup.is_within(path),
        cgroup => cgroup.as_ref() == Some(path),
    }
}

/// The refaults that the kernel reported, as opposed to those that were estimated.
pub(super) fn reported(usage: &Usage) -> u64 {
    usage[Counter::RefaultBytes].saturating_sub(usage[Counter::EstimatedRefaultBytes])
}

impl Window {
    /// The refaults of the cgroup at `path` that are not attributed to any process.
    pub fn unclaimed_refaults(&self, path: &Name) -> u64 {
        let Some(group) = self.memory.get(path) else {
            return 0;
        };
        let counted = self
            .processes
            .values()
            .filter(|it| is_counted(it, path, group));
        let claimed = counted.map(|it| it.usage[Counter::RefaultBytes]).sum();
        group.refault_bytes.unwrap_or(0).saturating_sub(claimed)
    }

    /// Scales the duty-cycled refaults that the kernel reported to its count for each cgroup. The
    /// hooks see only a tenth of the time, so they are trusted for each process's share but not for
    /// the total.
    pub(super) fn scale_duty_cycled_refaults(&mut self) {
        if !self.sources.governed.contains(&Figure::Refaults)
            || self.sources.is_sampled(Figure::Refaults)
        {
            return;
        }
        let mut refaulting = Vec::from_iter(self.processes.values_mut());
        refaulting.retain(|it| reported(&it.usage) > 0);
        // Deepest first, so that a parent only shares out what its children have not.
        for (path, group) in self.memory.iter().rev() {
            let Some(total) = group.refault_bytes else {
                continue;
            };
            let counted = refaulting
                .iter_mut()
                .filter(|it| is_counted(it, path, group));
            let (own, below): (Vec<_>, Vec<_>) =
                counted.partition(|it| it.cgroup.as_ref() == Some(path));
            let [seen, claimed]: [u64; 2] =
                [&own, &below].map(|all| all.iter().map(|it| reported(&it.usage)).sum());
            let scale = (total.saturating_sub(claimed) as f64 / seen as f64).min(MOST_SCALE);
            for usage in own.into_iter().map(|it| &mut it.usage) {
                let scaled = (reported(usage) as f64 * scale) as u64;
                usage[Counter::RefaultBytes] =
                    scaled.min(usage.inserted_bytes) + usage[Counter::EstimatedRefaultBytes];
            }
        }
    }

    /// Attributes the refaults that sampling missed. Call it once, when the window has all its
    /// processes.
    pub fn settle_refaults(&mut self) {
        if !self
            .sources
            .counters
            .contains(&Counter::EstimatedRefaultBytes)
        {
            self.raise_to_samples();
        }
        if !self.sources.is_sampled(Figure::Refaults) {
            return;
        }
        // Deepest first, so that a parent only shares out what its children have not.
        let refaulting = self
            .memory
            .iter()
            .rev()
            .filter(|(_, it)| it.refault_bytes > Some(0));
        for (path, group) in refaulting {
            let (total, missed) = (
                group.refault_bytes.unwrap_or(0),
                self.unclaimed_refaults(path),
            );
            if (missed as f64) < LAG_BYTES.max(LEAST_MISSED * total as f64) {
                continue;
            }
            let counted = self.processes.values_mut();
            let counted = Vec::from_iter(counted.filter(|it| is_counted(it, path, group)));
            let inserted: u64 = counted.iter().map(|it| it.usage.inserted_bytes).sum();
            let sampled = total - missed;
            let scale = if sampled < LEAST_SAMPLED_BYTES {
                1.0
            } else {
                total as f64 / sampled as f64
            };
            for process in counted
                .into_iter()
                .filter(|it| it.cgroup.as_ref() == Some(path))
            {
                let at_least = total.saturating_sub(inserted - process.usage.inserted_bytes);
                let scaled = (process.usage[Counter::RefaultBytes] as f64 * scale) as u64;
                raise(process, scaled.max(at_least));
            }
        }
    }

    /// A file from an older release has the kernel's count and the sample side by side. The sample is
    /// the better figure where it is higher by more than three times its standard error.
    fn raise_to_samples(&mut self) {
        let sample_bytes = STRIDE as f64 * self.host.page_bytes as f64;
        for process in self.processes.values_mut() {
            let usage = &process.usage;
            let sampled = usage[Counter::ReturnedBytes].min(usage.inserted_bytes);
            let missed = sampled.saturating_sub(usage[Counter::RefaultBytes]);
            if missed as f64 > 3.0 * (sampled as f64 * sample_bytes).sqrt() {
                raise(process, sampled);
                self.sources.inferred.insert(Figure::Refaults);
            }
        }
    }
}

/// Raises a process's refaults towards `to`. Each of its files gains in proportion to its
/// insertions that were not yet counted as refaults.
pub(super) fn raise(process: &mut Process, to: u64) {
    let usage = &mut process.usage;
    let unexplained = usage
        .inserted_bytes
        .saturating_sub(usage[Counter::RefaultBytes]);
    let more = to
        .saturating_sub(usage[Counter::RefaultBytes])
        .min(unexplained);
    usage[Counter::RefaultBytes] += more;
    for counts in process.files.values_mut().map(|file| &mut file.counts) {
        let part = counts.inserted_bytes.saturating_sub(counts.refault_bytes);
        counts.refault_bytes += (part as f64 * more as f64 / unexplained.max(1) as f64) as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Origin, ProcessId};
    use super::*;

    /// Settles a cgroup's `total`, given what each process inserted and was seen to refault, all in
    /// MiB.
    fn settled<const N: usize>(total: u64, processes: [(u64, u64); N]) -> ([u64; N], u64) {
        let (mut window, path) = (Window::default(), Name::new("/a"));
        window
            .sources
            .origins
            .insert(Figure::Refaults, Origin::Sampling);
        window.memory.entry(path.clone()).or_default().refault_bytes = Some(total << 20);
        for (id, (inserted, sampled)) in (0..).zip(processes) {
            let process = window.processes.entry(ProcessId(id)).or_default();
            process.cgroup = Some(path.clone());
            process.usage.inserted_bytes = inserted << 20;
            process.usage[Counter::RefaultBytes] = sampled << 20;
        }
        window.settle_refaults();
        let of = |id| window.processes[&ProcessId(id as u64)].usage[Counter::RefaultBytes] >> 20;
        (
            std::array::from_fn(of),
            window.unclaimed_refaults(&path) >> 20,
        )
    }

    #[test]
    fn samples_give_the_shares_and_the_kernel_the_sum() {
        let mut window = Window::default();
        window.sources.governed.insert(Figure::Refaults);
        for (path, total) in [("/a", 500), ("/a/b", 200), ("/c", 900), ("/d", 0)] {
            let group = window.memory.entry(Name::new(path)).or_default();
            (group.refault_bytes, group.counts_descendants) = (Some(total), true);
        }
        let rows = [
            ("/a", 100, 75),
            ("/a", 300, 225),
            ("/a", 0, 0),
            ("/a/b", 100, 200),
            // No more than it inserted.
            ("/c", 250, 400),
            ("/c", 10, 20),
            ("/d", 100, 0),
            ("/gone", 100, 100),
        ];
        for (id, (path, seen, _)) in (0..).zip(rows) {
            let process = window.processes.entry(ProcessId(id)).or_default();
            (process.cgroup, process.usage.inserted_bytes) = (Some(Name::new(path)), 400);
            process.usage[Counter::RefaultBytes] = seen;
        }
        window.scale_duty_cycled_refaults();
        let scaled = window.processes.values();
        assert_eq!(
            Vec::from_iter(scaled.map(|it| it.usage[Counter::RefaultBytes])),
            rows.map(|it| it.2)
        );
    }

    #[test]
    fn what_the_sample_missed_goes_only_by_evidence() {
        assert_eq!(
            settled(200, [(300, 100), (300, 0)]),
            ([200, 0], 0),
            "a newcomer"
        );
        assert_eq!(
            settled(200, [(210, 0), (5, 0)]),
            ([195, 0], 5),
            "nobody else read"
        );
        assert_eq!(
            settled(200, [(200, 0), (200, 0)]),
            ([0, 0], 200),
            "either may have"
        );
    }
}
