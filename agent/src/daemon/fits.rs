//! The last minutes' turnover of each cache, since a large one shows its size only slowly.

use std::collections::VecDeque;

use pagestall_diagnose::Fit;
use pagestall_model::{Figure, LimitingCgroup, Name, SECOND_NS, Window};

const SLICE_NS: u64 = 30 * SECOND_NS;
const SLICES: usize = 10;

#[derive(Default)]
pub struct Fits {
    /// They have nothing but turnover.
    slices: VecDeque<Window>,
    /// That of the spell before the governor's last pause. It stands in until the new one has grown.
    earlier: Window,
}

/// As of one moment.
pub struct Sizes<'a> {
    latest: Window,
    earlier: &'a Window,
}

impl Fits {
    pub fn add(&mut self, window: &Window) {
        if window.sources.governed.contains(&Figure::Inserts) {
            if !self.slices.is_empty() {
                self.earlier = self.sizes().latest;
                self.slices.clear();
            }
            return;
        }
        let window = Window {
            duration_ns: window.duration_ns,
            reuse: window.reuse.clone(),
            ..Window::default()
        };
        match self.slices.back_mut() {
            Some(slice) if slice.duration_ns < SLICE_NS => slice.absorb(&window),
            _ => self.slices.push_back(window),
        }
        if self.slices.len() > SLICES {
            self.slices.pop_front();
            self.earlier = Window::default();
        }
    }

    pub fn sizes(&self) -> Sizes<'_> {
        let mut latest = Window::default();
        self.slices.iter().for_each(|slice| latest.absorb(slice));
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
    /// Whether watching for longer would add nothing.
    pub fn is_settled(&self, cgroup: &Name) -> bool {
        fit(&self.latest, cgroup).is_some_and(|it| !it.1.at_least)
    }

    pub fn of(&self, cgroup: &Name) -> Option<(LimitingCgroup, Fit)> {
        let earlier = fit(self.earlier, cgroup).filter(|_| !self.is_settled(cgroup));
        earlier.or_else(|| fit(&self.latest, cgroup))
    }
}
