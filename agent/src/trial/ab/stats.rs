//! Order statistics, and the rule for a difference beyond the noise.

/// Medians closer than this are a tie, however steady the trials.
const LEAST_GAIN: f64 = 1.05;
/// A gap this wide between two readers' ranges needs only two trials of each.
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

    /// Whether these times are shorter than `other`'s beyond the noise: by a one-sided
    /// Mann-Whitney test at 5%, which takes three of each, or by a wide gap.
    pub fn beats(&self, other: &Self) -> bool {
        let (m, n) = (self.0.len() as f64, other.0.len() as f64);
        let lost = |own: &f64| other.0.iter().filter(|theirs| *theirs <= own).count();
        let upsets = self.0.iter().map(lost).sum::<usize>() as f64;
        let critical = m * n / 2.0 - 1.645 * (m * n * (m + n + 1.0) / 12.0).sqrt() - 0.5;
        let wide = m.min(n) >= 2.0 && self.max() * WIDE_GAP <= other.min();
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
        assert!(beats(&[1.0, 1.1, 1.05], &[1.2, 1.3, 1.25]));
        assert!(!beats(&[1.0, 1.21, 1.05], &[1.2, 1.3, 1.25]), "overlap");
        assert!(!beats(&[1.0, 1.0, 1.0], &[1.02, 1.02, 1.02]), "too small");
        assert!(!beats(&[1.0], &[9.0]), "one trial shows no noise");
        assert!(!beats(&[1.0, 1.1], &[1.2, 1.3]) && beats(&[1.0, 1.1], &[2.0, 2.1]));
        let steady = [2.0, 2.1, 2.2, 2.3, 2.4];
        assert!(beats(&[1.0, 1.0, 1.1, 1.1, 2.35], &steady), "one outlier");
        assert!(!beats(&steady, &steady));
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
