//! Ranks groups for a place (series of their own) when there are more groups than places.

use pagestall_model::{Process, seconds};

/// Work counts half as much after this many seconds.
const HALF_LIFE: f64 = 30.0;
/// A group that has lived for fewer seconds takes only a free place, so churn displaces nobody.
const PROBATION: f64 = 1.0;
/// The bonus for having a live process, in seconds of work.
const ALIVE: f64 = 0.2;
/// Together with the double weight of work in [`Priority::score_to_displace`], this keeps equally
/// busy groups from trading places.
const MARGIN: f64 = 0.1;
/// Less work than this, which is about a thousandth of a CPU, is none to speak of.
const SLIGHT: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default)]
pub struct Priority {
    /// Seconds of running or stalling, with exponential decay.
    work: f64,
    lived: f64,
    /// Seconds since a window last held one of its processes.
    pub unseen: f64,
    alive: bool,
    is_kernel: bool,
    /// It is a stage of runc, which starts a container and then takes the program's name.
    is_launcher: bool,
}

impl Priority {
    /// The factor by which past work decays in `elapsed` seconds.
    pub fn decay(elapsed: f64) -> f64 {
        (-elapsed / HALF_LIFE).exp2()
    }

    pub fn begin_window(&mut self, elapsed: f64, decay: f64) {
        self.work *= decay;
        // Above zero even for an empty window, since zero means "seen in this one".
        self.unseen += elapsed.max(f64::MIN_POSITIVE);
        self.alive = false;
    }

    pub fn add(&mut self, process: &Process, elapsed: f64) {
        self.work += seconds(process.usage.active_less_futex_ns());
        self.lived += seconds(process.usage.thread_ns).min(elapsed);
        self.unseen = 0.0;
        self.alive |= !process.exited;
        self.is_kernel = process.job.is_some();
        self.is_launcher = process.name.bytes().starts_with(b"runc:[");
    }

    pub fn is_active(&self) -> bool {
        self.work >= SLIGHT
    }

    /// Whether it is worth a place. One that it has already is kept until it is far quieter.
    pub fn is_of_interest(&self, has_place: bool) -> bool {
        let least = if has_place { SLIGHT / 100.0 } else { SLIGHT };
        !self.is_launcher && (!self.is_kernel || self.work >= least)
    }

    pub fn is_alive(&self) -> bool {
        self.alive
    }

    pub fn is_current(&self) -> bool {
        self.unseen == 0.0
    }

    pub fn score(&self) -> f64 {
        self.work + if self.alive { ALIVE } else { 0.0 }
    }

    /// The score that another group must exceed to displace this one.
    pub fn score_to_displace(&self) -> f64 {
        self.score() + self.work + MARGIN
    }

    pub fn exceeds(&self, score_to_displace: f64) -> bool {
        self.lived >= PROBATION && self.score() > score_to_displace
    }
}
