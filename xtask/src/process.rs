//! Running other programs.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::{interrupt, paths};

/// A command that runs in the root of the checkout and can find the tools that setup fetched.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(paths::root())
        .env("PATH", paths::search_path());
    command
}

/// The Cargo that is running this task.
pub fn cargo<'a>(args: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = command(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.env("CARGO_TARGET_DIR", paths::target()).args(args);
    command
}

pub fn is_root() -> bool {
    // SAFETY: geteuid takes no arguments and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// The same program, arguments, directory and added variables, through sudo unless we are root.
pub fn as_root(original: &Command) -> Result<Command> {
    let mut wrapped = if is_root() {
        command("env")
    } else {
        let program = original.get_program().display();
        let sudo = paths::which("sudo")
            .with_context(|| format!("{program} needs root: install sudo, or run this as root"))?;
        let mut sudo = command(sudo);
        sudo.arg("env");
        sudo
    };
    for (name, value) in original.get_envs() {
        if let Some(value) = value {
            wrapped.arg([name, value].join(OsStr::new("=")));
        }
    }
    if let Some(dir) = original.get_current_dir() {
        wrapped.current_dir(dir);
    }
    wrapped
        .arg(original.get_program())
        .args(original.get_args());
    Ok(wrapped)
}

pub trait Run {
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;
    /// Like [`Run::run`], and returns the standard output.
    fn read(&mut self) -> Result<String>;
    /// Like [`Run::read`], but its log is shown only as part of a failure.
    fn read_quietly(&mut self) -> Result<String>;
    /// Whether the program starts and succeeds; its output is dropped.
    fn succeeds(&mut self) -> bool;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self
            .status()
            .with_context(|| format!("cannot start `{}`", describe(self)))?;
        interrupt::check()?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot start `{}`", describe(self)))?;
        let status = output.status;
        interrupt::check()?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn read_quietly(&mut self) -> Result<String> {
        let output = self
            .output()
            .with_context(|| format!("cannot start `{}`", describe(self)))?;
        let log = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}`: {log}", describe(self));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn succeeds(&mut self) -> bool {
        self.output().is_ok_and(|output| output.status.success())
    }
}

/// Enough of a command line to know it by.
pub fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let mut line = program.unwrap_or_default().display().to_string();
    for word in command.get_args() {
        line += &format!(" {}", word.display());
    }
    if let Some((cut, _)) = line.char_indices().nth(120) {
        line.replace_range(cut.., "…");
    }
    line
}

/// Fails with every error among checks that have all run.
pub fn all(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = results.into_iter().filter_map(Result::err);
    let errors: Vec<_> = errors.map(|error| format!("{error:#}")).collect();
    ensure!(errors.is_empty(), errors.join("\n"));
    Ok(())
}
