//! Starts the programs of a measurement, and takes their figures.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pagestall_testkit::process::{Running, Usage};
use pagestall_testkit::workload::{Gated, Workload};
use rustix::process::Signal;
use serde_json::Value;

use crate::process::Run;

pub struct Ended {
    pub usage: Usage,
    /// Its standard output, and then its log.
    pub said: String,
}

/// Starts one whose peak of memory is its own.
pub fn start(mut command: Command) -> Result<Running> {
    forget_own_peak()?;
    Ok(Running::start(&mut command))
}

/// A workload that is prepared, and waits at its gate.
pub fn gated(workload: Command) -> Gated {
    Workload(workload).ready()
}

/// Sends it Ctrl-C, and waits for it to succeed.
pub fn interrupt(child: Running) -> Result<Ended> {
    child.signal(Signal::INT);
    wait(child)
}

pub fn wait(child: Running) -> Result<Ended> {
    let (usage, finished) = (child.usage(), child.finish());
    let (status, said) = (finished.status, finished.stdout + &finished.stderr);
    // perf ends by the signal, once it has written its file.
    ensure!(
        status.success() || status.signal() == Some(libc::SIGINT),
        "it failed ({status})\n{said}"
    );
    Ok(Ended { usage, said })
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
