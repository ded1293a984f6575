//! Writes to a reader that may not keep up.

use std::fs::File;
use std::io::{ErrorKind, Read, Write, stdin};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use serde_json::{Value, json};

use crate::held::PthreadMutex;
use crate::run::{Run, Stopwatch, on_threads};

/// Log lines under a mutex, to a child called "reader"
#[derive(clap::Args)]
pub struct Log {
    #[arg(long, default_value_t = 4)]
    threads: usize,
    #[arg(long, default_value_t = 1)]
    line_kib: usize,
    /// How long the reader sleeps after each 4 KiB
    #[arg(long, default_value_t = 0)]
    reader_ms: u64,
    /// Use a socket and not a pipe
    #[arg(long)]
    socket: bool,
    /// Wait for room in poll
    #[arg(long)]
    poll: bool,
    #[command(flatten)]
    blocked: Stopwatch,
}

impl Log {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let (input, output): (OwnedFd, OwnedFd) = if self.socket {
            UnixStream::pair().map(|(a, b)| (a.into(), b.into()))?
        } else {
            std::io::pipe().map(|(a, b)| (a.into(), b.into()))?
        };
        let mut reader = Command::new("/proc/self/exe");
        reader.args([
            "drain",
            "--name=reader",
            &format!("--pause-ms={}", self.reader_ms),
        ]);
        let mut child = reader.stdin(input).spawn()?;
        drop(reader);
        let (output, mutex) = (File::from(output), PthreadMutex::new());
        if self.poll {
            fcntl_setfl(&output, OFlags::NONBLOCK)?;
        }
        let line = vec![b'.'; self.line_kib << 10];
        run.start()?;
        let rounds = on_threads("logger", self.threads, |_| {
            run.rounds(None).try_fold(0, |done, _| {
                let answered = self.blocked.start();
                mutex.with(|| log_line(&output, &line))?;
                answered();
                sleep(Duration::from_millis(1));
                Ok(done + 1)
            })
        })?;
        child.kill()?;
        Ok(
            json!({"rounds": rounds, "inode": output.metadata()?.ino(), "reader": child.id(), "blocked": self.blocked.report()}),
        )
    }
}

#[inline(never)]
fn log_line(mut output: &File, line: &[u8]) -> std::io::Result<()> {
    loop {
        match output.write(line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                poll(&mut [PollFd::new(output, PollFlags::OUT)], None)?;
            }
            written => return written.map(drop),
        }
    }
}

/// Read standard input, until the parent ends
#[derive(clap::Args)]
pub struct Drain {
    #[arg(long)]
    pause_ms: u64,
}

impl Drain {
    pub fn run(self, _: &mut Run) -> Result<Value> {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        // Unbuffered.
        let mut input = File::from(std::os::fd::AsFd::as_fd(&stdin()).try_clone_to_owned()?);
        while input.read(&mut [0; 4096])? > 0 {
            sleep(Duration::from_millis(self.pause_ms));
        }
        std::process::exit(0)
    }
}
