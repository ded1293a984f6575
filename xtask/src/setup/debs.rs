//! Debian packages that are unpacked into the cache, and not installed.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};

use super::apt;
use crate::paths;
use crate::process::{Run, command};

/// Whose packages.
#[derive(Clone, Copy)]
pub enum Debs {
    Native,
    /// With lists of their own, so that this system's apt need not know the architecture.
    Arm64,
}

impl Debs {
    /// Where [`Self::unpack`] keeps packages, each under its name.
    pub fn dir(self) -> PathBuf {
        paths::cache().join(match self {
            Self::Native => "debs",
            Self::Arm64 => "debs-arm64",
        })
    }

    /// Returns the directory that holds the package's files.
    pub fn unpack(self, package: &str) -> Result<PathBuf> {
        let dir = self.dir().join(package);
        if dir.is_dir() {
            return Ok(dir);
        }
        self.update(package)?;
        eprintln!("fetching {package}");
        fs::create_dir_all(self.dir())?;
        let staging = tempfile::tempdir_in(self.dir())?;
        self.apt("apt-get")
            .args(["download", "-qq", package])
            .current_dir(&staging)
            .run()?;
        let tree = staging.path().join("tree");
        for deb in paths::files_under(staging.path())? {
            command("dpkg-deb").arg("-x").arg(deb).arg(&tree).run()?;
        }
        // Another checkout may have fetched the same meanwhile.
        if let Err(error) = fs::rename(&tree, &dir) {
            ensure!(dir.is_dir(), "cannot make {}: {error}", dir.display());
        }
        Ok(dir)
    }

    /// Unpacks `package`, and returns its `program`.
    pub fn program(self, program: &str, package: &str) -> Result<PathBuf> {
        let tree = self.unpack(package)?;
        ["usr/bin", "bin", "usr/sbin", "sbin"]
            .map(|dir| tree.join(dir).join(program))
            .into_iter()
            .find(|path| path.is_file())
            .with_context(|| format!("the package {package} holds no {program}"))
    }

    /// The names of the packages that match a regular expression.
    pub fn search(self, pattern: &str) -> Result<Vec<String>> {
        self.update(pattern)?;
        let found = self
            .apt("apt-cache")
            .args(["search", "--names-only", pattern])
            .read()?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        Ok(names.map(String::from).collect())
    }

    fn update(self, wanted: &str) -> Result<()> {
        static DONE: AtomicBool = AtomicBool::new(false);
        if let Self::Native = self {
            return apt::update(wanted);
        }
        apt::require(wanted)?;
        if !DONE.swap(true, Ordering::Relaxed) {
            fs::create_dir_all(self.dir().join(".apt/partial"))?;
            self.apt("apt-get").args(["update", "-qq"]).run()?;
        }
        Ok(())
    }

    fn apt(self, program: &str) -> Command {
        let mut apt = command(program);
        // Apt's own user cannot enter a private directory, and would warn of it.
        apt.arg("-oAPT::Sandbox::User=root");
        if let Self::Arm64 = self {
            let state = self.dir().join(".apt");
            apt.args(["-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64"])
                .arg("-oDir::State::status=/dev/null")
                .arg(format!("-oDir::State::Lists={}", state.display()))
                .arg(format!("-oDir::Cache={}", state.display()));
        }
        apt
    }
}

/// Finds `program`, or else takes it from `package` without installing that. For packages that
/// would enable a service or displace another.
pub fn borrow(program: &str, package: &str) -> Result<PathBuf> {
    if let Some(found) = paths::which(program) {
        return Ok(found);
    }
    let copy = paths::cache().join("bin").join(program);
    paths::copy(&Debs::Native.program(program, package)?, &copy)?;
    Ok(copy)
}

/// Debian has it only among Go's tools.
pub fn borrow_pprof() -> Result<()> {
    if paths::which("pprof").is_some() {
        return Ok(());
    }
    let packages = Debs::Native.search(r"^golang-1\.[0-9]+-go$")?;
    let package = packages
        .first()
        .context("apt knows no Go: put pprof on PATH")?;
    let tree = Debs::Native.unpack(package)?;
    let files = paths::files_under(&tree)?;
    let tool = files
        .iter()
        .find(|it| it.ends_with("pprof") && it.is_file());
    let tool = tool.with_context(|| format!("the package {package} holds no pprof"))?;
    paths::copy(tool, &paths::cache().join("bin/pprof"))?;
    Ok(fs::remove_dir_all(tree)?)
}
