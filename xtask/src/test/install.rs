//! Users can install the agent with Cargo alone.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{Run, as_root, cargo, command};
use crate::scratch::Scratch;
use crate::{build, paths};

pub fn check() -> Result<()> {
    let scratch = Scratch::under(&env::temp_dir())?;
    let dir = scratch.path();
    let path = path_without_bpf_linker(dir)?;
    let install = |name: &str, source: &[&OsStr]| {
        let root = dir.join(name);
        cargo(["install", "--locked", "--root"])
            .arg(&root)
            .args(source)
            .current_dir(dir)
            .env("PATH", &path)
            .run()?;
        attributes_a_command(&root.join("bin").join(build::AGENT))
            .with_context(|| format!("the binary installed {name}"))
    };

    let repository = dir.join("repository");
    snapshot(&repository)?;
    let url = format!("file://{}", repository.display());
    install("from-git", &["--git", &url, build::AGENT].map(OsStr::new))?;

    cargo([
        "package",
        "--locked",
        "--no-verify",
        "--package",
        build::AGENT,
    ])
    .current_dir(&repository)
    .env("CARGO_TARGET_DIR", dir)
    .run()?;
    fs::remove_dir_all(&repository)?;
    let name = format!("{}-{}", build::AGENT, env!("CARGO_PKG_VERSION"));
    command("tar")
        .args(["-xzf", &format!("package/{name}.crate")])
        .current_dir(dir)
        .run()?;
    install("from-crate", &["--path", &name].map(OsStr::new))
}

/// A repository of the working tree as it is, so that the check covers what is not yet committed.
fn snapshot(repository: &Path) -> Result<()> {
    for file in build::source_files()? {
        paths::copy(&paths::root().join(&file), &repository.join(file))?;
    }
    let git = |args: &[&str]| {
        command("git")
            .args(["-c", "user.name=xtask", "-c", "user.email=xtask@localhost"])
            .args(args)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            // Set when this runs from a Git hook, and naming the real repository.
            .env_remove("GIT_DIR")
            .env_remove("GIT_INDEX_FILE")
            .current_dir(repository)
            .run()
    };
    git(&["init", "--quiet", "--initial-branch=main"])?;
    git(&["add", "--all"])?;
    git(&["commit", "--quiet", "--message=Snapshot"])
}

/// `PATH` with bpf-linker gone. It often sits beside rustc, so its directory is replaced by links
/// to everything else there.
fn path_without_bpf_linker(scratch: &Path) -> Result<OsString> {
    let mut dirs: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    for (index, dir) in dirs.iter_mut().enumerate() {
        if dir.join("bpf-linker").exists() {
            let copy = scratch.join(format!("path-{index}"));
            fs::create_dir(&copy)?;
            for entry in fs::read_dir(&dir)?.flatten() {
                if entry.file_name() != "bpf-linker" {
                    symlink(entry.path(), copy.join(entry.file_name()))?;
                }
            }
            *dir = copy;
        }
    }
    Ok(env::join_paths(dirs)?)
}

/// Has `agent` watch a second of sleep, and finds that second in its report.
pub fn attributes_a_command(agent: &Path) -> Result<()> {
    let report = as_root(
        command(agent)
            .args(["attribute", "--format", "json", "--", "sleep", "1"])
            .current_dir("/"),
    )?
    .read()?;
    let report: Value = serde_json::from_str(&report).context("its report is not JSON")?;
    let process = &report["processes"][0];
    ensure!(
        process["name"] == "sleep" && process["seconds"]["idle"].as_f64() > Some(0.9),
        "its report misses a second of sleep: {report:#}"
    );
    Ok(())
}
