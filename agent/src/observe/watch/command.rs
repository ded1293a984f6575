//! The command that `attribute` runs.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pagestall_model::Name;
use rustix::process::{Pid, Signal, kill_process};

use super::Signals;
use super::living::Living;
use crate::observe::host::open_files;
use crate::observe::host::sudo::Invoker;

#[derive(Debug, thiserror::Error)]
#[error("cannot run {program}: {cause}; check its name, its permissions and PATH")]
pub struct CannotStart {
    program: Name,
    cause: io::Error,
}

impl CannotStart {
    /// The exit status that a shell would give.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        }
    }
}

pub struct Child {
    pid: Pid,
    status: Option<ExitStatus>,
}

impl Child {
    pub fn start(words: &[OsString], stdout_to_stderr: bool) -> Result<Self> {
        let (program, arguments) = words
            .split_first()
            .context("no command was given after --")?;
        let mut command = Command::new(program);
        command.args(arguments);
        if stdout_to_stderr {
            command.stdout(io::stderr());
        }
        if let Some(user) = Invoker::find() {
            run_as(&mut command, user);
        }
        let open_files = open_files::original_limit();
        // SAFETY: one system call. A program that uses select() relies on the lower limit.
        unsafe {
            command.pre_exec(move || {
                Ok(rustix::process::setrlimit(
                    rustix::process::Resource::Nofile,
                    open_files,
                )?)
            })
        };
        let child = command.spawn().map_err(|cause| CannotStart {
            program: Name::from_os(program),
            cause,
        })?;
        Ok(Self {
            pid: Pid::from_child(&child),
            status: None,
        })
    }

    pub fn living(&self) -> Result<Living> {
        Living::among(&[self.pid.as_raw_pid() as u32]).context("cannot wait for the command")
    }

    /// If it has just exited, the kernel's totals for it and the descendants that it waited for.
    pub fn reap(&mut self) -> Option<libc::rusage> {
        let mut status = 0;
        // SAFETY: zeros are a valid `rusage`, and both pointers are to locals.
        let (reaped, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (
                libc::wait4(
                    self.pid.as_raw_pid(),
                    &raw mut status,
                    libc::WNOHANG,
                    &raw mut usage,
                ),
                usage,
            )
        };
        (reaped > 0).then(|| {
            self.status = Some(ExitStatus::from_raw(status));
            usage
        })
    }

    /// Waits for the command to exit, and returns its status as a shell would. The first signal is
    /// forwarded to it. At a second signal, this returns without waiting.
    pub fn finish(mut self, signals: &mut Signals) -> Result<u8> {
        let mut passed_on = false;
        while self.status.is_none() {
            if let Some(number) = signals.received.take() {
                if std::mem::replace(&mut passed_on, true) {
                    return Ok(128 + number as u8);
                }
                // Ctrl-C has reached it already.
                if let Some(signal) = Signal::from_named_raw(number)
                    .filter(|signal| *signal != Signal::INT || !in_foreground())
                {
                    _ = kill_process(self.pid, signal);
                }
            }
            let mut living = self.living()?;
            signals.wait(
                Instant::now() + Duration::from_secs(1),
                Some(&mut living),
                &mut || {},
            )?;
            self.reap();
        }
        let code = self
            .status
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        Ok(code.unwrap_or(0) as u8)
    }

    pub fn is_running(&self) -> bool {
        self.status.is_none()
    }
}

fn run_as(command: &mut Command, user: Invoker) {
    let (groups, home) = user.groups_and_home();
    if let Some(name) = &user.name {
        command.env("USER", name).env("LOGNAME", name);
    }
    command.envs(home.map(|home| ("HOME", home)));
    let drop_privileges = move || {
        // SAFETY: `groups` has that length.
        let failed = unsafe {
            libc::setgroups(groups.len(), groups.as_ptr()) != 0
                || libc::setgid(user.gid) != 0
                || libc::setuid(user.uid) != 0
        };
        if failed {
            Err(io::Error::last_os_error())
        } else {
            Ok(())
        }
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.pre_exec(drop_privileges) };
}

fn in_foreground() -> bool {
    use std::os::fd::AsRawFd;
    // SAFETY: both only read process state.
    std::fs::File::open("/dev/tty")
        .is_ok_and(|terminal| unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() })
}
