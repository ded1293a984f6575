//! Limits an expensive task to about 1% of the elapsed time.

use std::time::{Duration, Instant};

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct RateLimiter {
    not_before: Option<Instant>,
}

impl RateLimiter {
    /// Returns the current time, or `None` if it is too soon to run the task again.
    pub fn begin(&self) -> Option<Instant> {
        Some(Instant::now()).filter(|now| self.not_before.is_none_or(|at| at <= *now))
    }

    pub fn end(&mut self, began: Instant) {
        self.not_before = Some(began + (began.elapsed() * 100).min(LONGEST_PAUSE));
    }
}
