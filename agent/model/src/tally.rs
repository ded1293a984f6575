//! Counters that add up: by key, and by latency.

use std::marker::PhantomData;
use std::ops::{AddAssign, Index, IndexMut};

use pagestall_ledger::latency;

use super::{Keys, seconds};

/// One counter for each of the `N` values of `K`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally<K, const N: usize>(pub [u64; N], PhantomData<K>);

impl<K, const N: usize> Tally<K, N> {
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }
}

impl<K: Keys, const N: usize> Tally<K, N> {
    pub fn entries(&self) -> impl Iterator<Item = (K, u64)> + use<K, N> {
        K::EACH.iter().copied().zip(self.0)
    }
}

impl<K, const N: usize> From<[u64; N]> for Tally<K, N> {
    fn from(values: [u64; N]) -> Self {
        Self(values, PhantomData)
    }
}

impl<K, const N: usize> Default for Tally<K, N> {
    fn default() -> Self {
        [0; N].into()
    }
}

impl<K: Into<usize>, const N: usize> Index<K> for Tally<K, N> {
    type Output = u64;

    fn index(&self, key: K) -> &u64 {
        &self.0[key.into()]
    }
}

impl<K: Into<usize>, const N: usize> IndexMut<K> for Tally<K, N> {
    fn index_mut(&mut self, key: K) -> &mut u64 {
        &mut self.0[key.into()]
    }
}

impl<K, const N: usize> AddAssign<&Self> for Tally<K, N> {
    fn add_assign(&mut self, other: &Self) {
        for (sum, value) in self.0.iter_mut().zip(other.0) {
            *sum += value;
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    pub counts: Tally<usize, { latency::BUCKETS }>,
    pub sum_ns: u64,
}

impl Histogram {
    pub fn count(&self) -> u64 {
        self.counts.total()
    }

    /// Each bucket's upper bound in seconds (the last is infinite) and its own count.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        let bound = |bucket| latency::upper_bound(bucket).map_or(f64::INFINITY, seconds);
        (0..).map(bound).zip(self.counts.0)
    }

    pub fn mean_seconds(&self) -> Option<f64> {
        (self.count() > 0).then(|| seconds(self.sum_ns) / self.count() as f64)
    }

    /// The upper bound of the bucket that holds the quantile `q`.
    pub fn quantile_seconds(&self, q: f64) -> Option<f64> {
        let rank = (self.count() as f64 * q).ceil().max(1.0) as u64;
        let mut seen = 0;
        self.buckets().find_map(|(bound, count)| {
            seen += count;
            (seen >= rank).then_some(bound)
        })
    }
}

impl AddAssign<&Self> for Histogram {
    fn add_assign(&mut self, other: &Self) {
        self.counts += &other.counts;
        self.sum_ns += other.sum_ns;
    }
}
