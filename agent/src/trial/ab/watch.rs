//! The agent's own probes, pointed at the trials.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::diagnose;
use crate::model::{Finding, Process, Window};
use crate::observe::probes::{Options, Probes, Target};

/// Collecting frees the kernel's tables, but takes CPU from the trial.
const COLLECT_EVERY: Duration = Duration::from_secs(2);

/// One trial as the probes saw it.
pub struct Watched {
    pub window: Window,
    /// All its pods as one.
    pub process: Process,
    pub findings: Vec<Finding>,
}

pub struct Watch {
    /// Or why there are none.
    probes: Result<Probes, String>,
    window: Window,
    collected: Instant,
}

impl Watch {
    pub fn start(wanted: bool) -> Self {
        let probes = if wanted {
            // No function probes: they would add to the cost of every fault, and so slow mmap alone.
            Probes::start(Options::detailed(Target::Children)).map_err(|error| format!("{error:#}"))
        } else {
            Err("--no-attribution was given".into())
        };
        Self {
            probes,
            window: Window::default(),
            collected: Instant::now(),
        }
    }

    pub fn why_off(&self) -> Option<&str> {
        self.probes.as_ref().err().map(String::as_str)
    }

    pub fn begin(&mut self) -> Result<()> {
        // What one trial evicted must not look like thrash in the next.
        if let Ok(probes) = &self.probes {
            probes.forget_evictions()?;
        }
        self.collect(Probes::collect)?;
        self.window = Window::default();
        Ok(())
    }

    pub fn tick(&mut self) -> Result<()> {
        if self.collected.elapsed() < COLLECT_EVERY {
            return Ok(());
        }
        self.collect(Probes::collect)
    }

    pub fn end(&mut self, pids: &[u32]) -> Result<Option<Watched>> {
        self.collect(Probes::collect_last)?;
        let mut window = std::mem::take(&mut self.window);
        window.settle_refaults();
        let is_pod = |process: &Process| process.target && pids.contains(&process.pid);
        let pods: Vec<_> = window.processes.values().filter(|it| is_pod(it)).collect();
        if pods.is_empty() {
            return Ok(None);
        }
        Ok(Some(Watched {
            process: Process::together(pods),
            findings: diagnose::findings(&window, is_pod),
            window,
        }))
    }

    fn collect(&mut self, collect: fn(&mut Probes) -> Result<Window>) -> Result<()> {
        if let Ok(probes) = &mut self.probes {
            self.window.absorb(&collect(probes)?);
        }
        self.collected = Instant::now();
        Ok(())
    }
}
