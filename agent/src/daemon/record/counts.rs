//! The recorder's counters, which its threads update and a scrape reads.

use std::sync::atomic::AtomicU64;

#[derive(Default)]
pub struct Counts {
    pub written: AtomicU64,
    pub dropped: AtomicU64,
    pub bytes: AtomicU64,
    pub profiles: AtomicU64,
    pub failed_profiles: AtomicU64,
    /// The number of the segment that is being written.
    pub(super) segment: AtomicU64,
}
