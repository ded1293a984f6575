//! The state machine that gives every nanosecond of a thread to one cause.
//!
//! Only context switches move it, and the scheduler orders those for each thread. A waker, which
//! may race with the sleeper's own switch-out, merely leaves a timestamp.

use super::add;
use super::cause::Cause;

/// No switch has been seen yet; `seed` says what the thread was found doing.
const UNSEEN: u8 = 0;
const DEAD: u8 = u8::MAX;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// When accounting began. Zero while the record is still being set up.
    pub born: u64,
    /// When the open interval began. `ns` always adds up to `since - born`.
    pub since: u64,
    pub woken_at: u64,
    /// [`UNSEEN`], [`DEAD`], or one more than the open interval's cause.
    state: u8,
    seed: u8,
    padding: [u8; 6],
    pub ns: [u64; Cause::COUNT],
}

/// The off-CPU interval that a switch-in closed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wait {
    /// A [`Cause`]; `RunQueue` when the thread never slept.
    pub cause: u8,
    pub slept: u64,
    pub queued: u64,
}

impl Clock {
    #[inline(always)]
    pub fn start(&mut self, now: u64) {
        self.since = now;
        self.born = now;
    }

    /// Says what the thread was doing at [`Self::start`]. A switch seen meanwhile wins.
    #[inline(always)]
    pub fn seed(&mut self, cause: Cause) {
        self.seed = cause as u8;
    }

    /// The open interval's [`Cause`].
    #[inline(always)]
    pub fn doing(&self) -> u8 {
        if self.state == UNSEEN {
            self.seed
        } else {
            self.state - 1
        }
    }

    #[inline(always)]
    pub fn is_dead(&self) -> bool {
        self.state == DEAD
    }

    /// Asleep, with no wake-up seen since it left the CPU.
    #[inline(always)]
    pub fn awaits_wake_up(&self) -> bool {
        self.doing() > Cause::RunQueue as u8 && self.woken_at < self.since
    }

    /// Ends a run and opens a wait. False when the run's beginning had been missed.
    #[inline(always)]
    pub fn switch_out(&mut self, now: u64, next: Cause) -> bool {
        let in_order = self.state == UNSEEN || self.state == Cause::OnCpu as u8 + 1;
        let ran = now.saturating_sub(self.since);
        let cause = if in_order { Cause::OnCpu } else { Cause::Other };
        add(&mut self.ns, cause as usize, ran);
        self.since += ran;
        self.state = next as u8 + 1;
        in_order
    }

    /// Ends a wait, cut at the wake-up, and opens a run. `None` when its beginning had been missed.
    ///
    /// A wake-up older than the wait raced with the switch-out, or a signal cancelled the sleep:
    /// either way the thread was runnable throughout.
    #[inline(always)]
    pub fn switch_in(&mut self, now: u64) -> Option<Wait> {
        let cause = self.doing();
        let waited = now.saturating_sub(self.since);
        let wait = if self.state == Cause::OnCpu as u8 + 1 {
            add(&mut self.ns, Cause::Other as usize, waited);
            None
        } else {
            let slept = if cause > Cause::RunQueue as u8 {
                self.woken_at.saturating_sub(self.since).min(waited)
            } else {
                0
            };
            let queued = waited - slept;
            add(&mut self.ns, cause.into(), slept);
            add(&mut self.ns, Cause::RunQueue as usize, queued);
            Some(Wait {
                cause,
                slept,
                queued,
            })
        };
        self.since += waited;
        self.state = Cause::OnCpu as u8 + 1;
        wait
    }

    /// Stops the clock for good, after the thread's last switch-out.
    #[inline(always)]
    pub fn stop(&mut self) {
        self.state = DEAD;
    }

    /// Books the open interval up to `now`, on a copy taken for a snapshot.
    ///
    /// `runnable` is the kernel's word, which tells a sleep from a wake-up that came early.
    pub fn close(&mut self, now: u64, runnable: bool) -> Wait {
        if self.is_dead() {
            return Wait::default();
        }
        // A copy torn by a concurrent switch may already hold the interval that it shows as open.
        let booked = self
            .ns
            .iter()
            .fold(self.born, |sum, ns| sum.wrapping_add(*ns));
        self.since = self.since.max(booked);
        if self.doing() == Cause::OnCpu as u8 {
            self.switch_out(now, Cause::RunQueue);
            return Wait::default();
        }
        if self.awaits_wake_up() && !runnable {
            self.woken_at = now;
        }
        self.switch_in(now).unwrap_or_default()
    }
}
