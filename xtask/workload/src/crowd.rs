//! Many worker processes of one name, as a server with a process for each client has.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, set_parent_process_death_signal, wait, waitpid,
};
use serde_json::{Value, json};

use crate::run::Run;
use crate::sys;

/// Keep some processes called "worker" going. In each turn, one computes and then sleeps
#[derive(clap::Args)]
pub struct Crowd {
    #[arg(long)]
    workers: usize,
    /// Hold an flock on this file all through each turn
    #[arg(long)]
    lock: Option<PathBuf>,
    #[arg(long, default_value_t = 0)]
    compute_micros: u64,
    #[arg(long, default_value_t = 0)]
    sleep_micros: u64,
    /// A worker exits after this many turns, and another takes its place
    #[arg(long, default_value_t = u64::MAX)]
    turns: u64,
}

impl Crowd {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        run.start()?;
        let (mut living, mut started) = (HashSet::new(), 0_u64);
        for _ in run.rounds(None) {
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                ensure!(status.exit_status() == Some(0), "a worker failed");
                living.remove(&pid);
            }
            while living.len() < self.workers {
                living.insert(self.start_worker()?);
                started += 1;
            }
            sleep(Duration::from_millis(2));
        }
        // One at a time, so that the exits do not all come in one instant.
        for pid in living {
            kill_process(pid, Signal::KILL)?;
            waitpid(Some(pid), WaitOptions::empty())?;
        }
        Ok(json!({"workers": started}))
    }

    fn start_worker(&self) -> Result<Pid> {
        // SAFETY: this process has one thread, so its child may do anything.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let failed = self.work().is_err();
            // SAFETY: it ends the child without running the parent's exit handlers.
            unsafe { libc::_exit(failed.into()) };
        }
        ensure!(child > 0, "fork: {}", std::io::Error::last_os_error());
        Pid::from_raw(child).context("no pid")
    }

    fn work(&self) -> Result<()> {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        sys::set_name(b"worker")?;
        let file = self.lock.as_ref().map(File::create).transpose()?;
        let lock = |how| file.iter().try_for_each(|file| flock(file, how));
        for _ in 0..self.turns {
            lock(FlockOperation::LockExclusive)?;
            sys::compute_for(Duration::from_micros(self.compute_micros));
            sleep(Duration::from_micros(self.sleep_micros));
            lock(FlockOperation::Unlock)?;
        }
        Ok(())
    }
}
