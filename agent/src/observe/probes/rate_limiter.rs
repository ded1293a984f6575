//! Spaces out a costly chore, so that it takes at most a hundredth of the time.

use std::time::{Duration, Instant};

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct RateLimiter {
    not_before: Option<Instant>,
}

impl RateLimiter {
    /// The time, unless it is too soon.
    pub fn begin(&self) -> Option<Instant> {
        Some(Instant::now()).filter(|now| self.not_before.is_none_or(|at| at <= *now))
    }

    pub fn end(&mut self, began: Instant) {
        self.not_before = Some(began + (began.elapsed() * 100).min(LONGEST_PAUSE));
    }
}
