//! Tells when the last of some processes has exited.
//!
//! The last exit cannot come before that of any one process, so it is enough to wait for one at a
//! time. Any number of processes thus takes a single descriptor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::observe::host::Root;

#[derive(Default)]
pub struct Living {
    /// Those that have not been seen to exit. The last is the one that is waited for.
    processes: Vec<Process>,
    /// Becomes readable when that one exits.
    exit: Option<OwnedFd>,
}

struct Process {
    pid: u32,
    /// Tells it from a later process with the same pid.
    start_ticks: Option<u64>,
}

impl Living {
    /// Those of `pids` that are running.
    pub fn among(pids: &[u32]) -> Result<Self> {
        let mut living = Self::default();
        for &pid in pids {
            let start_ticks = start_ticks(pid);
            let exit = exit_of(pid).with_context(|| {
                format!("cannot watch pid {pid}, because the system call pidfd_open failed")
            })?;
            (living.processes).extend(exit.map(|_| Process { pid, start_ticks }));
        }
        Ok(living)
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes.iter().map(|it| it.pid).collect()
    }

    pub fn have_all_exited(&mut self) -> bool {
        while let Some(process) = self.processes.last() {
            if self.exit.is_none() {
                let starts = process.start_ticks.zip(start_ticks(process.pid));
                let is_another = starts.is_some_and(|(then, now)| then != now);
                // An error says nothing about the process, so the next call tries again.
                let Ok(exit) = exit_of(process.pid) else {
                    return false;
                };
                self.exit = exit.filter(|_| !is_another);
            }
            if self.next_exit().is_some_and(|it| !is_readable(it)) {
                return false;
            }
            self.exit = None;
            self.processes.pop();
        }
        true
    }

    /// Becomes readable when [`Self::have_all_exited`] is worth asking again.
    pub fn next_exit(&self) -> Option<BorrowedFd<'_>> {
        self.exit.as_ref().map(AsFd::as_fd)
    }
}

fn start_ticks(pid: u32) -> Option<u64> {
    let root = Some(Root::default()).filter(Root::has_own_proc)?;
    Some(root.stat(pid)?.start_ticks)
}

/// A descriptor that becomes readable when the process exits, or `None` if it is not running.
fn exit_of(pid: u32) -> io::Result<Option<OwnedFd>> {
    let Some(pid) = pid.try_into().ok().and_then(Pid::from_raw) else {
        return Ok(None);
    };
    match pidfd_open(pid, PidfdFlags::empty()) {
        Ok(exit) => Ok(Some(exit).filter(|it| !is_readable(it.as_fd()))),
        // The last two mean, depending on the kernel, that the id is in use but not by a process.
        Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn is_readable(fd: BorrowedFd) -> bool {
    poll(
        &mut [PollFd::from_borrowed_fd(fd, PollFlags::IN)],
        Some(&Timespec::default()),
    ) == Ok(1)
}
