//! The recorder's counters, which its threads update and a scrape reads.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, PoisonError};

#[derive(Default)]
pub struct Counts {
    pub written: AtomicU64,
    pub dropped: AtomicU64,
    pub bytes: AtomicU64,
    pub profiles: AtomicU64,
    pub failed_profiles: AtomicU64,
    /// The folder that is being written to, and the number of its newest segment.
    place: Mutex<(PathBuf, u64)>,
}

impl Counts {
    pub(super) fn set_place(&self, folder: &Path, segment: u64) {
        *self.place.lock().unwrap_or_else(PoisonError::into_inner) = (folder.to_owned(), segment);
    }

    pub fn place(&self) -> (PathBuf, u64) {
        self.place
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}
