//! Progress and notices on standard error, and the request to stop.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// The error that a signal causes. It unwinds the run, so that files and cgroups are removed.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

pub struct Console {
    bar: ProgressBar,
    stop: Arc<AtomicBool>,
}

impl Console {
    pub fn new() -> Result<Self> {
        let stop = Arc::default();
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
            signal_hook::flag::register(signal, Arc::clone(&stop))
                .context("cannot catch signals")?;
        }
        let style = ProgressStyle::with_template("{prefix:9} {bar:30} {percent:>3}% {wide_msg}")?;
        let bar = ProgressBar::no_length().with_style(style);
        let bar = bar.with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, stop })
    }

    pub fn check(&self) -> Result<(), Interrupted> {
        if self.stop.load(Relaxed) {
            return Err(Interrupted);
        }
        Ok(())
    }

    pub fn say(&self, notice: &str) {
        self.bar.suspend(|| _ = writeln!(io::stderr(), "{notice}"));
    }

    /// Starts a progress bar of `steps`. Without a terminal it prints one line instead.
    pub fn begin(&self, stage: &str, steps: usize) {
        if self.bar.is_hidden() {
            self.say(&format!("{stage}..."));
        }
        self.bar.set_prefix(stage.to_owned());
        self.bar.set_message("");
        self.bar.reset();
        self.bar.set_length(steps as u64);
    }

    /// Counts a step as it begins.
    pub fn step(&self, message: String) {
        self.bar.inc(1);
        self.bar.set_message(message);
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}
