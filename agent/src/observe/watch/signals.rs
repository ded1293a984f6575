//! Waiting for time, for exits and for signals, all at once.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::living::Living;

const TICK: Duration = Duration::from_millis(100);

pub struct Signals {
    delivery: SignalDelivery<UnixStream, SignalOnly>,
    /// A signal that has arrived and has not been handled yet.
    pub received: Option<i32>,
}

impl Signals {
    pub fn catch() -> Result<Self> {
        // Under nohup a hang-up is to be ignored, by the command too.
        let wanted = [SIGINT, SIGTERM, SIGHUP]
            .into_iter()
            .filter(|signal| *signal != SIGHUP || !is_ignored(*signal));
        let (read, write) = UnixStream::pair()?;
        Ok(Self {
            delivery: SignalDelivery::with_pipe(read, write, SignalOnly, wanted)
                .context("cannot catch signals")?,
            received: None,
        })
    }

    /// Waits for `until`, calling `tick` meanwhile. True if a signal or the last exit came first.
    pub fn wait(
        &mut self,
        until: Instant,
        mut living: Option<&mut Living>,
        tick: &mut dyn FnMut(),
    ) -> Result<bool> {
        loop {
            self.received = self.delivery.pending().last().or(self.received);
            if self.received.is_some() || living.as_mut().is_some_and(|it| it.have_all_exited()) {
                return Ok(true);
            }
            let Some(left) = until.checked_duration_since(Instant::now()) else {
                return Ok(false);
            };
            tick();
            let exit = living.iter().filter_map(|it| it.next_exit());
            let all = exit.chain([self.delivery.get_read().as_fd()]);
            let mut waiting: Vec<_> = all
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
                .collect();
            match poll(&mut waiting, Some(&left.min(TICK).try_into()?)) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(error).context("cannot wait for the target"),
            }
        }
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and a null new action only reads the current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
