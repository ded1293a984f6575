//! Order statistics, and the rule for a difference beyond the noise.

/// Medians closer than this are a tie, however steady the trials.
const LEAST_GAIN: f64 = 1.05;
/// The gap between two readers' ranges that needs only two or three trials of each.
const WIDE_GAP: f64 = 1.5;

/// At least one value, in rising order.
pub struct Sample(Vec<f64>);

impl Sample {
    pub fn new(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        assert!(!values.is_empty());
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub fn min(&self) -> f64 {
        self.0[0]
    }

    pub fn max(&self) -> f64 {
        self.0[self.0.len() - 1]
    }

    pub fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }

    /// By nearest rank, so it is a value that was seen.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100).max(1) - 1]
    }

    /// Whether these times are shorter than `other`'s beyond the noise.
    ///
    /// It uses the Mann-Whitney test at 5%, two-sided because either reader could win. That test
    /// needs four trials of each. With fewer, the gap between the two ranges must be wide, both in
    /// itself and compared with the spread within each range.
    pub fn beats(&self, other: &Self) -> bool {
        let (m, n) = (self.0.len() as f64, other.0.len() as f64);
        let lost = |own: &f64| other.0.iter().filter(|theirs| *theirs <= own).count();
        let upsets = self.0.iter().map(lost).sum::<usize>() as f64;
        let critical = m * n / 2.0 - 1.96 * (m * n * (m + n + 1.0) / 12.0).sqrt() - 0.5;
        let (gap, spread) = (
            other.min() / self.max(),
            (self.max() / self.min()).max(other.max() / other.min()),
        );
        let wide = match self.0.len().min(other.0.len()) {
            1 => false,
            2 => gap >= WIDE_GAP.max(spread.powi(4)),
            _ => gap >= WIDE_GAP.max(spread),
        };
        wide || upsets <= critical && self.median() * LEAST_GAIN <= other.median()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beats(ours: &[f64], theirs: &[f64]) -> bool {
        Sample::new(ours.to_vec()).beats(&Sample::new(theirs.to_vec()))
    }

    #[test]
    fn a_winner_must_be_beyond_the_noise() {
        assert!(beats(&[1.0, 1.1, 1.05, 1.0], &[1.2, 1.3, 1.25, 1.2]));
        assert!(
            !beats(&[1.0, 1.1, 1.05], &[1.2, 1.3, 1.25]),
            "one in ten is so"
        );
        assert!(
            !beats(&[1.0, 1.21, 1.05, 1.0], &[1.2, 1.3, 1.25, 1.3]),
            "overlap"
        );
        assert!(!beats(&[1.0; 4], &[1.02; 4]), "too small");
        assert!(!beats(&[1.0], &[9.0]), "one trial shows no noise");
        assert!(!beats(&[1.0, 1.1], &[1.2, 1.3]) && beats(&[1.0, 1.1], &[2.0, 2.1]));
        let steady = [2.0, 2.1, 2.2, 2.3, 2.4];
        assert!(beats(&[1.0, 1.0, 1.1, 1.1, 2.15], &steady), "one outlier");
        assert!(!beats(&steady, &steady));
    }

    #[test]
    fn of_two_equals_one_wins_at_most_once_in_twenty_runs() {
        const RUNS: u32 = 10_000;
        let mut draws = (1..).map(|seed| {
            (crate::trial::scan::checksum::mix(seed) >> 11) as f64 / (1_u64 << 53) as f64
        });
        for (trials, noise) in [2, 3, 4, 5, 6, 7, 10]
            .into_iter()
            .flat_map(|it| [0.1, 0.5, 2.0].map(|noise| (it, noise)))
        {
            // Log-normal, near enough.
            let mut time = || (noise * (draws.by_ref().take(4).sum::<f64>() - 2.0) * 1.73).exp();
            let mut sample = || Sample::new((0..trials).map(|_| time()));
            let pairs = (0..RUNS).map(|_| (sample(), sample()));
            let wins = pairs.filter(|(a, b)| a.beats(b) || b.beats(a)).count();
            assert!(
                wins <= RUNS as usize / 20,
                "{wins} with {trials} trials, noise {noise}"
            );
        }
    }

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let sample = Sample::new((1..=40).rev().map(f64::from));
        assert_eq!(
            [50, 95, 99].map(|p| sample.percentile(p)),
            [20.0, 38.0, 40.0]
        );
        assert_eq!(sample.median(), 20.5);
    }
}
