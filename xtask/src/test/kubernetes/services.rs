//! What runs in the background, and waits that end when any of it does.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::{interrupt, paths};

/// The folder of the logs.
pub const LOGS: &str = "logs";

/// Only a run that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_secs(2);

pub struct Services {
    pub dir: PathBuf,
    started: Instant,
    report_ending: Sender<String>,
    endings: Receiver<String>,
}

impl Services {
    pub fn new(dir: &Path) -> Self {
        let (report_ending, endings) = mpsc::channel();
        Self {
            dir: dir.to_owned(),
            started: Instant::now(),
            report_ending,
            endings,
        }
    }

    /// Writes a file in the directory where the services run.
    pub fn write(&self, name: &str, contents: impl ToString) -> Result<()> {
        paths::write(&self.dir.join(name), contents.to_string())
    }

    pub fn log(&self, name: &str) -> Result<File> {
        let path = self.dir.join(LOGS).join(format!("{name}.log"));
        File::create(&path).with_context(|| format!("cannot make {}", path.display()))
    }

    /// `flags` is split at white space.
    pub fn start(&self, program: &Path, flags: &str) -> Result<()> {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let log = self.log(&name)?;
        let mut child = Command::new(program)
            .args(flags.split_whitespace())
            .current_dir(&self.dir)
            .env_clear()
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        self.watch(&name, move || bail!("{}", child.wait()?));
        Ok(())
    }

    /// Runs something that is to last until the stage ends.
    pub fn watch(&self, name: &str, run: impl FnOnce() -> Result<()> + Send + 'static) {
        let (name, report) = (name.to_owned(), self.report_ending.clone());
        thread::spawn(move || {
            let why = run().err().map(|error| format!(": {error:#}"));
            report.send(format!("{name} ended{}", why.unwrap_or_default()))
        });
    }

    /// Polls until `attempt` succeeds.
    pub fn wait_for<T>(&self, what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let error = match attempt() {
                Ok(found) => {
                    eprintln!("{:>4} s  {what}", self.started.elapsed().as_secs());
                    return Ok(found);
                }
                Err(error) => error.context(format!("waiting for {what}")),
            };
            self.write(&format!("{LOGS}/waiting.log"), format!("{error:#}\n"))?;
            interrupt::check()?;
            if let Ok(ending) = self.endings.recv_timeout(POLL) {
                return Err(error.context(ending));
            }
            if Instant::now() > deadline {
                return Err(error.context("gave up"));
            }
        }
    }
}
