//! Runs `pagestall-workload`, held at its gate until the probes are live.

use std::ffi::OsStr;
use std::io::Write;
use std::process::Command;

use crate::cgroup::Cgroup;
use crate::env;
use crate::json::Json;
use crate::process::Running;

/// A workload's command line.
pub struct Workload(pub Command);

impl Workload {
    /// `words` is split at spaces: give paths to [`Self::arg`].
    pub fn new(words: &str) -> Self {
        Self::under(Command::new(env::workload()), words)
    }

    /// With `command` as the start of the line: a copy of the program, or a wrapper around it.
    pub fn under(mut command: Command, words: &str) -> Self {
        command.args(words.split_whitespace());
        Self(command)
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn named(self, name: impl AsRef<OsStr>) -> Self {
        self.arg("--name").arg(name)
    }

    pub fn on_cpu(self, cpu: usize) -> Self {
        self.arg("--cpu").arg(cpu.to_string())
    }

    pub fn inside(self, cgroup: &Cgroup) -> Self {
        self.arg("--cgroup").arg(cgroup.directory())
    }

    /// The program and its arguments.
    pub fn words(&self) -> impl Iterator<Item = &OsStr> {
        std::iter::once(self.0.get_program()).chain(self.0.get_args())
    }

    /// Starts it, and waits until it is prepared and asleep at its gate.
    #[track_caller]
    pub fn ready(mut self) -> Gated {
        let gated = Gated(Running::start(self.0.arg("--gate")));
        gated.line_with("ready");
        gated
    }

    /// Starts it and lets it go.
    #[track_caller]
    pub fn start(self) -> Gated {
        let gated = self.ready();
        gated.go();
        gated
    }
}

/// A workload's process. It stays, idle, after its work, until this is dropped.
pub struct Gated(pub Running);

impl Gated {
    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    pub fn go(&self) {
        self.0.stdin().write_all(b"\n").unwrap();
    }

    /// Waits for the end of the work, and gives the workload's own account of it.
    #[track_caller]
    pub fn truth(&self) -> Json {
        Json::parse(&self.line_with("{"))
    }

    /// [`Self::go`], then [`Self::truth`].
    #[track_caller]
    pub fn run(&self) -> Json {
        self.go();
        self.truth()
    }

    /// Cuts short the work that [`Self::go`] began.
    #[track_caller]
    pub fn stop(&self) -> Json {
        self.run()
    }

    #[track_caller]
    fn line_with(&self, word: &str) -> String {
        match self.0.stdout.line_with(word) {
            Some(line) => line,
            None => panic!("the workload failed: {}", self.0.stderr.so_far()),
        }
    }
}
