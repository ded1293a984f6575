//! The daemon's child processes, which take triggered profiles and make reports.

use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};

use pagestall_model::Window;

/// A hidden subcommand of this program, with its standard error piped.
pub fn command(name: &str) -> Command {
    // This link leads to the running program even after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(std::env::args_os().next().unwrap_or_default())
        .arg(name)
        // Its log is only for the reason of a failure, and a long one would fill the pipe.
        .env_remove("PAGESTALL_LOG")
        .stdin(Stdio::null())
        .stderr(Stdio::piped());
    command
}

/// The error with which a child gave up, unless it crashed or was killed.
pub fn error_of(output: &Output) -> Option<String> {
    let said = String::from_utf8_lossy(&output.stderr);
    let from_last = said
        .rmatch_indices("pagestall: ")
        .find(|it| it.0 == 0 || said[..it.0].ends_with('\n'));
    let (at, lead) = from_last.filter(|_| output.status.code() == Some(1))?;
    Some(said[at + lead.len()..].trim_end().to_owned())
}

/// Marks the children as pagestall's own, so that they get no findings.
pub fn claim(window: &mut Window) {
    let own = window
        .processes
        .iter()
        .find(|it| it.1.watcher)
        .map(|it| *it.0);
    for process in window.processes.values_mut() {
        process.watcher |= own.is_some() && process.parent == own;
    }
}
