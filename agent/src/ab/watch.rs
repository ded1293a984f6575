//! The agent's own probes, pointed at the trials.

use anyhow::Result;

use crate::model::{Finding, Process, Window};

/// One trial as the probes saw it.
pub struct Watched {
    pub window: Window,
    /// All its pods as one.
    pub process: Process,
    pub findings: Vec<Finding>,
}

pub struct Watch;

impl Watch {
    pub fn start(_wanted: bool) -> Self {
        Self
    }

    pub fn why_off(&self) -> Option<&str> {
        Some("this build has no probes")
    }

    pub fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    pub fn tick(&mut self) -> Result<()> {
        Ok(())
    }

    pub fn end(&mut self, _pids: &[u32]) -> Result<Option<Watched>> {
        Ok(None)
    }
}
