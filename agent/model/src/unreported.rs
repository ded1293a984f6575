//! Estimates the refaults that neither the kernel reported nor the sample of evicted pages saw.
//!
//! The sample knows of only some evictions when the probes are young or duty-cycled. But for each
//! page that it sees return, it also sees whether the kernel reported it. That gives the number of
//! refaults that the kernel misses for each one that it reports, which is then applied to the
//! reported refaults that the sample did not see. A process that has no refaults by either source
//! gets none.

use pagestall_ledger::refault::STRIDE;

use super::refaults::{raise, reported};
use super::{Counter, Process, Usage};

/// What the kernel misses depends on the host and on where the threads run, so it changes slowly.
const HALF_LIFE_SECONDS: f64 = 30.0;
/// The share that the kernel misses is taken from no fewer sampled pages of either kind.
const LEAST_SAMPLES: f64 = 4.0;
/// The most that is carried to later windows. It is a few sampled pages.
const MOST_CARRIED_BYTES: u64 = 1 << 20;

/// What the sample has shown of the kernel's reports, for the processes of one name and cgroup.
#[derive(Default)]
pub struct Unreported {
    /// Exponentially decaying sums of the sampled refaults that the kernel reported, and of those
    /// that it missed.
    confirmed: f64,
    missed: f64,
    /// Refaults that did not fit in their own window's inserts.
    carried: u64,
}

/// The refaults that both the sample and the kernel saw.
fn confirmed(usage: &Usage) -> u64 {
    usage[Counter::ReturnedBytes].saturating_sub(usage[Counter::EstimatedRefaultBytes])
}

impl Unreported {
    pub fn decay(&mut self, seconds: f64) {
        let kept = 0.5_f64.powf(seconds / HALF_LIFE_SECONDS);
        self.confirmed *= kept;
        self.missed *= kept;
    }

    /// Learns from `usage` as the hooks measured it.
    pub fn add(&mut self, usage: &Usage) {
        self.confirmed += confirmed(usage) as f64;
        self.missed += usage[Counter::EstimatedRefaultBytes] as f64;
    }

    /// Adds the refaults that nothing saw. A sampled page stands for many, so the estimate can exceed
    /// the window's inserts. The excess is carried over, since dropping it would bias the total.
    pub fn complete(&mut self, process: &mut Process, page_bytes: u64) {
        let usage = &mut process.usage;
        let unsampled = reported(usage).saturating_sub(confirmed(usage));
        let sample = (STRIDE * page_bytes) as f64;
        let is_known = self.confirmed.min(self.missed) >= LEAST_SAMPLES * sample;
        // Without the one more sample, a ratio of small counts is too high on average.
        let unseen = if is_known {
            unsampled as f64 * self.missed / (self.confirmed + sample)
        } else {
            0.0
        };
        let wanted = usage[Counter::RefaultBytes] + unseen as u64 + self.carried;

        let reported = reported(usage);
        if usage[Counter::EstimatedRefaultBytes] > 0 {
            usage[Counter::RefaultBytes] = usage[Counter::RefaultBytes]
                .min(usage.inserted_bytes)
                .max(reported);
            for counts in process.files.values_mut().map(|file| &mut file.counts) {
                counts.refault_bytes = counts.refault_bytes.min(counts.inserted_bytes);
            }
        }
        raise(process, wanted);
        let usage = &mut process.usage;
        usage[Counter::EstimatedRefaultBytes] = usage[Counter::RefaultBytes] - reported;
        self.carried = (wanted - usage[Counter::RefaultBytes]).min(MOST_CARRIED_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The refaults of each window, given its inserts, the kernel's reports, and the sampled refaults
    /// that the kernel reported and missed. All are in KiB.
    fn completed<const N: usize>(windows: [[u64; 4]; N]) -> [u64; N] {
        let mut unreported = Unreported::default();
        windows.map(|kib| {
            let [inserted, reported, confirmed, missed] = kib.map(|it| it << 10);
            let mut process = Process::default();
            let usage = &mut process.usage;
            usage.inserted_bytes = inserted;
            usage[Counter::RefaultBytes] = reported + missed;
            usage[Counter::ReturnedBytes] = confirmed + missed;
            usage[Counter::EstimatedRefaultBytes] = missed;
            unreported.decay(1.0);
            unreported.add(usage);
            unreported.complete(&mut process, 4096);
            let usage = process.usage;
            assert_eq!(
                usage[Counter::RefaultBytes] - usage[Counter::EstimatedRefaultBytes],
                reported
            );
            usage[Counter::RefaultBytes] >> 10
        })
    }

    #[test]
    fn a_sample_of_any_coverage_makes_up_for_any_number_of_nodes() {
        const REREAD: u64 = 840 << 10;
        for nodes in [1, 2, 3, 4, 8] {
            for one_in in [1, 2, 10] {
                let (reported, sampled) = (REREAD / nodes, REREAD / one_in);
                let window = [
                    2 * REREAD,
                    reported,
                    sampled / nodes,
                    sampled - sampled / nodes,
                ];
                let [got] = completed([window]);
                assert!(
                    got.abs_diff(REREAD) < REREAD / 40,
                    "{nodes} nodes, 1 in {one_in}: {got}"
                );
            }
        }
    }

    #[test]
    fn a_thrasher_that_turns_to_new_data_has_no_more_refaults() {
        assert_eq!(
            completed([[80_000, 10_000, 10_000, 70_000], [80_000, 0, 0, 0]]),
            [80_000, 0]
        );
    }

    #[test]
    fn a_few_samples_are_not_extrapolated() {
        assert_eq!(completed([[200_000, 100_000, 256, 256]]), [100_256]);
    }

    #[test]
    fn a_slow_readers_refaults_add_up_without_exceeding_its_inserts() {
        let quiet = [64, 0, 0, 0];
        assert_eq!(
            completed([[64, 0, 0, 256], quiet, quiet, quiet, quiet]),
            [64, 64, 64, 64, 0]
        );
    }
}
