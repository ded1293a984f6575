//! Programs that run beside a measurement, and end with it.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::process::Run;

const PATIENCE: Duration = Duration::from_secs(60);

/// Killed when dropped.
pub struct Child {
    process: process::Child,
    name: String,
    /// Of both its outputs.
    lines: Receiver<String>,
}

pub struct Ended {
    /// The most that it ever had resident.
    pub peak_mib: f64,
    pub cpu_seconds: f64,
    /// All that had not been read.
    pub said: String,
}

impl Child {
    pub fn start(mut command: Command) -> Result<Self> {
        let name = command.get_program().display().to_string();
        let (output, input) = io::pipe()?;
        command.stdin(Stdio::piped());
        command.stdout(input.try_clone()?).stderr(input);
        forget_own_peak()?;
        let process = command.spawn();
        let process = process.with_context(|| format!("cannot start {name}"))?;
        let (send, lines) = mpsc::channel();
        thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                _ = send.send(String::from_utf8_lossy(&line).into_owned());
            }
        });
        Ok(Self {
            process,
            name,
            lines,
        })
    }

    /// A workload that is prepared, and waits for [`Self::nudge`].
    pub fn gated(mut workload: Command) -> Result<Self> {
        workload.arg("--gate");
        let child = Self::start(workload)?;
        child.line_with("ready")?;
        Ok(child)
    }

    /// Starts a gated workload, or stops one that has started.
    pub fn nudge(&mut self) -> Result<()> {
        self.check_alive()?;
        let input = self.process.stdin.as_mut().context("no standard input")?;
        Ok(input.write_all(b"\n")?)
    }

    /// Waits for a workload's account of its work.
    pub fn account(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.line_with("{")?)?)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn line_with(&self, word: &str) -> Result<String> {
        let mut said = String::new();
        while let Ok(line) = self.lines.recv_timeout(PATIENCE) {
            if line.contains(word) {
                return Ok(line);
            }
            said += &format!("\n  {line}");
        }
        bail!("{} never said `{word}`{said}", self.name)
    }

    /// Sends it Ctrl-C and waits for it to succeed.
    pub fn interrupt(self) -> Result<Ended> {
        // SAFETY: the child has not been reaped.
        unsafe { libc::kill(self.pid() as libc::pid_t, libc::SIGINT) };
        self.wait()
    }

    pub fn wait(self) -> Result<Ended> {
        let pid = self.pid() as libc::pid_t;
        // SAFETY: the child has not been reaped, and both structures hold only integers.
        let (ended, status, usage) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let mut usage: libc::rusage = mem::zeroed();
            // Only the system call gives the usage and leaves the reaping to `drop`.
            let flags = libc::WEXITED | libc::WNOWAIT;
            let ended = libc::syscall(
                libc::SYS_waitid,
                libc::P_PID,
                pid,
                &mut info,
                flags,
                &mut usage,
            );
            (ended == 0, info.si_status(), usage)
        };
        let said = Vec::from_iter(self.lines.iter()).join("\n");
        // perf ends by the signal, once it has written its file.
        ensure!(
            ended && [0, libc::SIGINT].contains(&status),
            "{} failed\n{said}",
            self.name
        );
        let seconds = |it: libc::timeval| it.tv_sec as f64 + it.tv_usec as f64 / 1e6;
        Ok(Ended {
            peak_mib: usage.ru_maxrss as f64 / 1024.0,
            cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
            said,
        })
    }

    pub fn check_alive(&mut self) -> Result<()> {
        let ended = self.process.try_wait()?;
        let said = || Vec::from_iter(self.lines.try_iter()).join("\n  ");
        ensure!(ended.is_none(), "{} ended early\n  {}", self.name, said());
        Ok(())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// A child's peak of memory starts from its parent's.
fn forget_own_peak() -> io::Result<()> {
    #[cfg(target_env = "gnu")]
    // SAFETY: no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
    std::fs::write("/proc/self/clear_refs", "5")
}

/// Runs a program whose output is JSON, perhaps after some remarks.
pub fn json(command: &mut Command) -> Result<Value> {
    let output = command.read()?;
    serde_json::from_str(&output[output.find('{').unwrap_or(0)..])
        .with_context(|| format!("{} printed no JSON", command.get_program().display()))
}

/// The number at a JSON pointer.
pub fn number(value: &Value, pointer: &str) -> Result<f64> {
    let number = value.pointer(pointer).and_then(Value::as_f64);
    number.with_context(|| format!("no number at {pointer} in {value}"))
}
