//! Processes that come and go.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, WaitOptions, waitpid};
use serde_json::Value;

use crate::run::{Run, on_threads};
use crate::{faults, sys};

/// Fork short-lived children, one after another; without --count, churn until stopped
#[derive(clap::Args)]
pub struct Spawn {
    #[arg(long)]
    count: Option<u64>,
    /// Each child faults this many pages
    #[arg(long, default_value_t = 0)]
    pages: usize,
    /// The children's name
    #[arg(long, default_value = "child")]
    prefix: String,
    /// Add each child's number to its name
    #[arg(long)]
    unique: bool,
    /// Pause between children
    #[arg(long, default_value_t = 0)]
    pause_micros: u64,
}

impl Spawn {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        run.start()?;
        let mut children = 0;
        for number in run.rounds(self.count) {
            // SAFETY: this process has one thread, so its child may do anything.
            let child = unsafe { libc::fork() };
            ensure!(child >= 0, "fork: {}", std::io::Error::last_os_error());
            if child == 0 {
                let failed = self.live(number).is_err();
                // SAFETY: it ends the child without running the parent's exit handlers.
                unsafe { libc::_exit(failed.into()) };
            }
            let (_, status) =
                waitpid(Pid::from_raw(child), WaitOptions::empty())?.context("no child")?;
            ensure!(status.exit_status() == Some(0), "a child failed");
            children += 1;
            thread::sleep(Duration::from_micros(self.pause_micros));
        }
        Ok(serde_json::json!({"children": children}))
    }

    fn live(&self, number: u64) -> Result<()> {
        let mut name = self.prefix.clone();
        if self.unique {
            name += &number.to_string();
        }
        sys::set_name(name.as_bytes())?;
        fault(self.pages)
    }
}

/// Fault on a second thread, called "usurper", which then calls exec
#[derive(clap::Args)]
pub struct ThreadExec {
    #[arg(long, default_value_t = 0)]
    pages: usize,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl ThreadExec {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        run.start()?;
        on_threads("usurper", 1, |_| {
            fault(self.pages)?;
            let mut command = Command::new(&self.command[0]);
            Err(command.args(&self.command[1..]).exec().into())
        })?;
        unreachable!("exec returns only with an error")
    }
}

fn fault(pages: usize) -> Result<()> {
    if pages > 0 {
        faults::dirty(&mut sys::small_pages(pages * sys::page())?);
    }
    Ok(())
}
