//! Runs `pagestall attribute`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::env;
use crate::json::Json;
use crate::process::{self, Finished, Running};
use crate::workload::{Gated, Workload};

/// Its command line. Without a target it watches the whole host.
pub struct Attribute(pub Command, Option<PathBuf>);

impl Attribute {
    pub fn json() -> Self {
        Self::text().args(["--format", "json"])
    }

    pub fn text() -> Self {
        Self::under(env::pagestall()).args(["attribute"])
    }

    /// With `command` as the start of the line.
    pub fn under(command: Command) -> Self {
        Self(command, None)
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.args(arguments);
        self
    }

    pub fn pids<'a>(self, targets: impl IntoIterator<Item = &'a Gated>) -> Self {
        let pids = targets.into_iter().map(|target| target.pid().to_string());
        self.args(["--pid", &pids.collect::<Vec<_>>().join(",")])
    }

    pub fn saving(mut self, file: &Path) -> Self {
        // Or an earlier run's windows would be taken for this one's.
        _ = std::fs::remove_file(file);
        self.1 = Some(file.to_owned());
        self.args(["--save"]).args([file])
    }

    /// Runs `workload` as the command, and gives the JSON report and the workload's own account.
    #[track_caller]
    pub fn command(self, workload: &Workload) -> (Json, Json) {
        let finished = self.args(["--"]).args(workload.words()).run();
        let finished = finished.expect_code(0);
        let truth = finished.stderr.lines().rfind(|line| line.starts_with('{'));
        let truth = Json::parse(truth.unwrap_or(&finished.stderr));
        (Json::parse(&finished.stdout), truth)
    }

    /// Runs it to its own end.
    #[track_caller]
    pub fn run(mut self) -> Finished {
        process::run(&mut self.0)
    }

    /// Returns once the window has begun; it lasts until [`Watching::stop`].
    #[track_caller]
    pub fn watch(self) -> Watching {
        self.args(["--duration", "10m"]).start()
    }

    /// Returns once the window has begun.
    #[track_caller]
    pub fn start(mut self) -> Watching {
        let running = Running::start(&mut self.0);
        running.logged("ready");
        Watching {
            running,
            saved: self.1,
        }
    }
}

/// Where each record of a saved file begins.
pub fn records(file: &[u8]) -> Vec<usize> {
    Vec::from_iter((0..file.len()).filter(|at| file[*at..].starts_with(b"\x89PGSTL\r\n")))
}

/// Until `count` more windows have been saved to `file`.
#[track_caller]
pub fn wait_for_windows(file: &Path, count: usize) {
    // The first record is no window.
    let so_far = || records(&std::fs::read(file).unwrap()).len().max(1);
    let wanted = so_far() + count;
    process::wait_for("windows", || (so_far() >= wanted).then_some(()));
}

pub struct Watching {
    pub running: Running,
    saved: Option<PathBuf>,
}

impl Watching {
    /// For a run that is [`Attribute::saving`].
    #[track_caller]
    pub fn wait_for_windows(&self, count: usize) {
        wait_for_windows(self.saved.as_ref().unwrap(), count);
    }

    /// Ends the window as Ctrl-C does, and gives the standard output.
    #[track_caller]
    pub fn stop(self) -> String {
        self.running.signal(Signal::INT);
        self.running.finish().expect_code(0).stdout
    }

    /// [`Self::stop`], for a JSON report.
    #[track_caller]
    pub fn report(self) -> Json {
        Json::parse(&self.stop())
    }
}
