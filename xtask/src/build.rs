//! Builds of the workspace that several tasks share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::paths;
use crate::process::{Run, cargo, command};
use crate::setup::apt;

pub const AGENT: &str = "pagestall";
pub const WORKLOAD: &str = "pagestall-workload";
/// The integration tests.
pub const TESTS: &str = "it";

/// Builds the programs and any `more` targets in the dev profile.
pub fn dev(more: &[&str]) -> Result<Executables> {
    // The whole workspace, so that dependencies get the same features as in `cargo test`.
    executables(cargo(["build", "--workspace", "--bins"]).args(more))
}

/// The executables of one build, by the name of their target.
pub struct Executables(HashMap<String, PathBuf>);

impl Executables {
    pub fn get(&self, name: &str) -> Result<PathBuf> {
        let path = self.0.get(name).cloned();
        path.with_context(|| format!("Cargo built no executable named {name}"))
    }
}

/// Runs a Cargo command that builds, and asks it where it put the results.
pub fn executables(cargo: &mut Command) -> Result<Executables> {
    let messages = cargo
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    let found = messages.lines().filter_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let name = message["target"]["name"].as_str()?;
        Some((name.to_owned(), message["executable"].as_str()?.into()))
    });
    Ok(Executables(found.collect()))
}

/// The files that Git tracks or would add, relative to the root.
pub fn source_files() -> Result<Vec<PathBuf>> {
    apt::provide(&[("git", "git")])?;
    let listing = command("git")
        .args([
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
        ])
        .read()?;
    let files = listing.split_terminator('\0').map(PathBuf::from);
    Ok(files
        .filter(|file| paths::root().join(file).is_file())
        .collect())
}
