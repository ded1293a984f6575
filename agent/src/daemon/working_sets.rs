//! Estimates the working set of each cgroup from the last five minutes of reuse distances. It needs
//! a longer history than findings do, because a large cache reveals its working set only slowly.

use std::collections::VecDeque;

use pagestall_diagnose::Fit;
use pagestall_model::{Figure, LimitingCgroup, Name, SECOND_NS, Window};

const BUCKET_NS: u64 = 30 * SECOND_NS;
const BUCKETS: usize = 10;

#[derive(Default)]
pub struct WorkingSets {
    /// Sums of about 30 seconds each, oldest first. They hold only reuse distances.
    buckets: VecDeque<Window>,
    /// The reuse distances from the previous full-rate period. None are kept while the hooks are
    /// duty-cycled, so these are used until the current period has enough of its own.
    earlier: Window,
}

/// The working sets as estimated at one moment.
pub struct Sizes<'a> {
    latest: Window,
    earlier: &'a Window,
}

impl WorkingSets {
    pub fn add(&mut self, window: &Window) {
        if window.sources.governed.contains(&Figure::Inserts) {
            if !self.buckets.is_empty() {
                self.earlier = self.sizes().latest;
                self.buckets.clear();
            }
            return;
        }
        let window = Window {
            duration_ns: window.duration_ns,
            reuse: window.reuse.clone(),
            ..Window::default()
        };
        match self.buckets.back_mut() {
            Some(bucket) if bucket.duration_ns < BUCKET_NS => bucket.absorb(&window),
            _ => self.buckets.push_back(window),
        }
        if self.buckets.len() > BUCKETS {
            self.buckets.pop_front();
            self.earlier = Window::default();
        }
    }

    pub fn sizes(&self) -> Sizes<'_> {
        let mut latest = Window::default();
        self.buckets.iter().for_each(|bucket| latest.absorb(bucket));
        Sizes {
            latest,
            earlier: &self.earlier,
        }
    }
}

fn fit(window: &Window, cgroup: &Name) -> Option<(LimitingCgroup, Fit)> {
    let (limiting_cgroup, reuse) = window.reuse_distances_of(Some(cgroup))?;
    Some((limiting_cgroup.clone(), Fit::of(&reuse.reads())?))
}

impl Sizes<'_> {
    /// Whether the working set of `cgroup` is known, and not just a lower bound on it.
    pub fn is_settled(&self, cgroup: &Name) -> bool {
        fit(&self.latest, cgroup).is_some_and(|it| !it.1.at_least)
    }

    pub fn of(&self, cgroup: &Name) -> Option<(LimitingCgroup, Fit)> {
        let earlier = fit(self.earlier, cgroup).filter(|_| !self.is_settled(cgroup));
        earlier.or_else(|| fit(&self.latest, cgroup))
    }
}
