//! A limited number of places in a trimmed window, which go to the busiest and seldom change hands.

use std::collections::HashMap;

use crate::{ProcessId, SECOND_NS, Window};

/// How long a place is kept after its holder was last busy. Dropping the quiet windows would inflate
/// its shares.
const LINGER_NS: u64 = 60 * SECOND_NS;
/// A score is busy if it is over one part in this many of the window.
const NOTICEABLE: u64 = 2000;
/// A newcomer displaces a holder only if it is this many times as busy as the holder recently was.
const ADVANTAGE: f64 = 2.0;
const HALF_LIFE_SECONDS: f64 = 10.0;

#[derive(Clone, Copy)]
pub struct Claim {
    id: ProcessId,
    priority: f64,
    /// When it was last busy, on the monotonic clock.
    busy_at: u64,
}

#[derive(Default)]
pub struct Places(HashMap<ProcessId, Claim>);

impl Places {
    pub fn has(&self, id: ProcessId) -> bool {
        self.0.contains_key(&id)
    }

    /// The claim to a place that `score` gives in `window`, if any.
    pub fn claim(&self, window: &Window, id: ProcessId, score: u64, exited: bool) -> Option<Claim> {
        // What has exited cannot keep its rate up, so a short window must not make it look busy.
        let length = window.duration_ns.max(if exited { SECOND_NS } else { 1 });
        let (now, rate) = (window.start.steady_ns, score as f64 / length as f64);
        let held = self.0.get(&id);
        let lingers = held.filter(|it| now.saturating_sub(it.busy_at) < LINGER_NS);
        let is_busy = score > length / NOTICEABLE;
        let fade = 0.5_f64.powf(window.seconds() / HALF_LIFE_SECONDS);
        Some(Claim {
            id,
            priority: held.map_or(rate, |it| (rate * ADVANTAGE).max(it.priority * fade)),
            busy_at: if is_busy { now } else { lingers?.busy_at },
        })
    }

    /// Gives the places to the first `most` of `claims`, and takes them from everybody else.
    pub fn grant(&mut self, claims: impl IntoIterator<Item = Claim>, most: usize) {
        self.0 = claims
            .into_iter()
            .take(most)
            .map(|it| (it.id, it))
            .collect();
    }
}

/// Puts the strongest claim first.
pub fn sort(claims: &mut [Claim]) {
    claims.sort_by(|a, b| b.priority.total_cmp(&a.priority));
}
