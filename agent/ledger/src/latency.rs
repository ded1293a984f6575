//! Latency buckets: powers of two from one microsecond.

pub const BUCKETS: usize = 24;

/// The bucket that holds `ns`.
#[inline(always)]
pub fn bucket(ns: u64) -> usize {
    let below_micros = ns.saturating_sub(1) / 1000;
    ((u64::BITS - below_micros.leading_zeros()) as usize).min(BUCKETS - 1)
}

/// The inclusive upper bound of `bucket` in nanoseconds; the last bucket has none.
pub fn upper_bound(bucket: usize) -> Option<u64> {
    (bucket < BUCKETS - 1).then(|| 1000 << bucket)
}
