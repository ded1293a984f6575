//! Runs one trial: starts fresh worker processes, releases them together, and gathers their
//! results.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::console::Console;
use super::errors::Unfinished;
use super::pressure::MemoryCgroup;
use super::protocol::{Measured, ReadTask, Reply, Task};

/// The hidden subcommand that workers run.
pub const WORKER_COMMAND: &str = "ab-pod";

/// The workers of one trial. They are killed when it is dropped.
pub struct Trial<'a> {
    workers: Vec<Child>,
    /// A worker's index with its reply, or with `None` once it has exited.
    replies: Receiver<(usize, Option<Reply>)>,
    /// How many workers have not yet answered the last message.
    unanswered: usize,
    results: Vec<Measured>,
    limited: bool,
    console: &'a Console,
}

impl<'a> Trial<'a> {
    /// Starts the workers of a reading trial, and returns when all are ready to [`go`](Self::go).
    pub fn prepare(
        task: &ReadTask,
        pressure: Option<&MemoryCgroup>,
        console: &'a Console,
    ) -> Result<Self> {
        let task_for = |worker| {
            Task::Read(ReadTask {
                worker,
                ..task.clone()
            })
        };
        Self::of((0..task.workers).map(task_for), pressure, console)
    }

    /// Like [`prepare`](Self::prepare), with one worker for each of `tasks`.
    pub fn of(
        tasks: impl IntoIterator<Item = Task>,
        pressure: Option<&MemoryCgroup>,
        console: &'a Console,
    ) -> Result<Self> {
        let (sender, replies) = mpsc::channel();
        let mut trial = Self {
            workers: Vec::new(),
            replies,
            unanswered: 0,
            results: Vec::new(),
            limited: pressure.is_some(),
            console,
        };
        for (worker, task) in tasks.into_iter().enumerate() {
            let mut child = Command::new("/proc/self/exe")
                .arg0("pagestall")
                .arg(WORKER_COMMAND)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                // A separate process group keeps Ctrl-C from the workers. `ab` ends them itself.
                .process_group(0)
                .spawn()
                .context("cannot start a trial's process")?;
            let (pid, output, sender) = (child.id(), child.stdout.take(), sender.clone());
            trial.workers.push(child);
            let lines = BufReader::new(output.context("no pipe")?).lines();
            std::thread::Builder::new().spawn(move || {
                let replies = lines.map_while(|line| serde_json::from_str(&line.ok()?).ok());
                for reply in replies.map(Some).chain([None]) {
                    _ = sender.send((worker, reply));
                }
            })?;
            if let Some(pressure) = pressure {
                pressure.admit(pid)?;
            }
            trial.tell(worker, &serde_json::to_string(&task)?);
        }
        trial.wait(None)?;
        Ok(trial)
    }

    pub fn pids(&self) -> Vec<u32> {
        self.workers.iter().map(Child::id).collect()
    }

    /// Runs the trial to its end, or fails after `timeout`.
    pub fn run(&mut self, timeout: Option<Duration>) -> Result<Measured> {
        self.go();
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        ensure!(self.wait(deadline)?, Unfinished::OutOfTime);
        self.measured()
    }

    pub fn go(&mut self) {
        for worker in 0..self.workers.len() {
            self.tell(worker, "go");
        }
    }

    /// The workers' combined measurements. Call it after all have answered [`go`](Self::go).
    pub fn measured(&mut self) -> Result<Measured> {
        let all = self.results.drain(..).reduce(Measured::combine);
        all.context("a trial gave no result")
    }

    /// Sends a line to a worker. A failed write means that it has exited, which `wait` reports.
    fn tell(&mut self, worker: usize, line: &str) {
        self.unanswered += 1;
        if let Some(input) = &mut self.workers[worker].stdin {
            _ = writeln!(input, "{line}");
        }
    }

    /// Waits for every worker's answer. Returns false if `deadline` comes first.
    pub fn wait(&mut self, deadline: Option<Instant>) -> Result<bool> {
        while self.unanswered > 0 {
            let reply = self.replies.recv_timeout(Duration::from_millis(50));
            self.console.check()?;
            match reply {
                Ok((_, Some(Reply::Ready))) => {}
                Ok((_, Some(Reply::Done(measured)))) => self.results.push(*measured),
                Ok((_, Some(Reply::Failed(message)))) => bail!(message),
                Ok((worker, None)) => match self.workers[worker].wait()? {
                    status if self.limited && status.signal() == Some(libc::SIGKILL) => {
                        bail!(Unfinished::OutOfMemory)
                    }
                    status => bail!("a trial's process ended early ({status})"),
                },
                Err(_) if deadline.is_some_and(|deadline| Instant::now() > deadline) => {
                    return Ok(false);
                }
                Err(_) => continue,
            }
            self.unanswered -= 1;
        }
        Ok(true)
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        for worker in &mut self.workers {
            _ = worker.kill();
        }
        for worker in &mut self.workers {
            _ = worker.wait();
        }
    }
}
