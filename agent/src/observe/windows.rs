//! The loop that turns the kernel side's state into a stream of windows.
//!
//! Every command that observes continuously uses [`collect`], and supplies a [`Watcher`] that does
//! the waiting and receives the windows. That way they all measure alike.
//!
//! Each window begins where the previous one ended. Windows are due at fixed multiples of
//! [`Pace::every`], so a late snapshot makes one window longer and does not shift the schedule.
//! Only [`Wake::Early`] restarts the schedule. The extra snapshot at the start is merged into the
//! first window, and is not delivered as a window of its own.

use std::time::{Duration, Instant};

use anyhow::Result;
use pagestall_model::Window;

use super::probes::Probes;

pub struct Pace {
    /// The longest window. Taking one also frees the kernel's tables, so keep it to a few seconds.
    pub every: Duration,
    /// An extra snapshot within the first window, to see a short process's memory while it lives.
    pub extra_snapshot_after: Option<Duration>,
}

/// Why a wait for the next window is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wake {
    Due,
    /// A window is wanted now. The next is due a whole period later.
    Early,
    /// One more window is wanted, with the threads that are just exiting.
    Last,
    Stop,
}

/// The consumer of the windows.
pub trait Watcher {
    /// Blocks until `due` at the latest.
    fn wait(&mut self, due: Instant) -> Result<Wake>;

    /// Receives the extra snapshot at the start, whose contents are also part of the first window.
    fn preview(&mut self, _: &Window) {}

    /// Gets each window, or the failure to take it. Returning an error ends the loop.
    fn take(&mut self, window: Result<Window>) -> Result<()>;
}

pub fn collect(probes: &Probes, pace: &Pace, watcher: &mut impl Watcher) -> Result<()> {
    let began = Instant::now();
    let (mut due, mut extra_snapshot_after) = (began + pace.every, pace.extra_snapshot_after);
    let mut so_far: Option<Window> = None;
    loop {
        let extra_at = extra_snapshot_after.take().map(|after| began + after);
        let wake = watcher.wait(extra_at.unwrap_or(due))?;
        let window = match wake {
            Wake::Due | Wake::Early => probes.snapshot(),
            Wake::Last => probes.last_snapshot(),
            Wake::Stop => return Ok(()),
        };
        let window = window.map(|window| match so_far.take() {
            Some(mut sum) => {
                sum.absorb(&window);
                sum
            }
            None => window,
        });
        match window {
            Ok(window) if extra_at.is_some() && wake == Wake::Due => {
                watcher.preview(so_far.insert(window))
            }
            window => watcher.take(window)?,
        }
        let now = Instant::now();
        match wake {
            Wake::Last => return Ok(()),
            Wake::Early => due = now + pace.every,
            // Keep to the schedule, however late this window was.
            _ => {
                while due <= now {
                    due += pace.every;
                }
            }
        }
    }
}
