//! Users can install the agent with Cargo alone, and take the reader without it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::build::READER;
use crate::process::{Run, as_root, cargo, command};
use crate::scratch::Scratch;
use crate::{build, paths};

/// What `cargo install pagestall` takes from the registry, the agent last.
const PUBLISHED: [&str; 7] = [
    "pagestall-ledger",
    "pagestall-model",
    "pagestall-store",
    "pagestall-diagnose",
    "pagestall-view",
    READER,
    build::AGENT,
];
const MOST_READER_CRATES: usize = 25;

/// Reuses what the dev build made of the dependencies, and optimises nothing of ours: what is
/// checked is that all is there. The stage `package` runs a release build.
fn quick_cargo<'a>(args: impl IntoIterator<Item = &'a str>) -> Command {
    let mut cargo = cargo(args);
    // For its profiles, which a packaged crate lacks.
    cargo.arg("--config").arg(paths::root().join("Cargo.toml"));
    for package in PUBLISHED {
        cargo.arg(format!(
            "--config=profile.dev.package.{package}.opt-level=0"
        ));
    }
    cargo
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_BUILD_BUILD_DIR", paths::target())
        .env("CARGO_TARGET_DIR", paths::target().join("install"));
    cargo
}

pub fn check() -> Result<()> {
    let scratch = Scratch::under(&env::temp_dir())?;
    let dir = scratch.path();
    let path = path_without_bpf_linker(dir)?;
    let install = |name: &str, source: &[&OsStr]| {
        let root = dir.join(name);
        quick_cargo(["install", "--locked", "--debug"])
            .arg("--root")
            .arg(&root)
            .args(source)
            .current_dir(dir)
            .env("PATH", &path)
            .run()?;
        attributes_a_command(&root.join("bin").join(build::AGENT))
            .with_context(|| format!("the binary installed {name}"))
    };

    let checkout = paths::root().join("agent");
    install("from-checkout", &["--path".as_ref(), checkout.as_os_str()])?;

    let repository = dir.join("repository");
    snapshot(&repository)?;
    let url = format!("file://{}", repository.display());
    install("from-git", &["--git", &url, build::AGENT].map(OsStr::new))?;

    cargo(["package", "--locked", "--no-verify"])
        .args(PUBLISHED.map(|it| format!("--package={it}")))
        .current_dir(&repository)
        .env("CARGO_TARGET_DIR", dir)
        .run()?;
    fs::remove_dir_all(&repository)?;
    let unpacked = |package: &str| dir.join(format!("{package}-{}", env!("CARGO_PKG_VERSION")));
    for archive in paths::files_under(&dir.join("package"))? {
        if archive.extension().is_some_and(|it| it == "crate") {
            command("tar")
                .arg("-xzf")
                .arg(archive)
                .current_dir(dir)
                .run()?;
        }
    }
    // In place of the registry's copies. Only their own entries in the lock file change.
    let libraries = PUBLISHED.iter().filter(|it| **it != build::AGENT);
    let patch = |it: &&str| format!("--config=patch.crates-io.{it}.path={:?}", unpacked(it));
    let patches = Vec::from_iter(libraries.map(patch));
    let agent = unpacked(build::AGENT);
    cargo(["tree"]).args(&patches).current_dir(&agent).read()?;
    let mut source = vec!["--path".as_ref(), agent.as_os_str()];
    source.extend(patches.iter().map(OsStr::new));
    install("from-crates", &source)?;
    reader_is_small(&unpacked(READER))
}

/// Builds it as an adopter gets it, and counts the crates that this takes.
fn reader_is_small(reader: &Path) -> Result<()> {
    let mut build = quick_cargo([
        "build",
        "--locked",
        "--message-format=json-render-diagnostics",
    ]);
    let messages = build.current_dir(reader).read()?;
    let package = |line| {
        Some(
            serde_json::from_str::<Value>(line).ok()?["package_id"]
                .as_str()?
                .to_owned(),
        )
    };
    let crates = BTreeSet::from_iter(messages.lines().filter_map(package));
    eprintln!("{READER} builds {} crates", crates.len());
    ensure!(
        crates.len() <= MOST_READER_CRATES && !crates.iter().any(|it| it.contains("arrow")),
        "{READER} is to build at most {MOST_READER_CRATES} crates, and no Arrow: {crates:#?}"
    );
    Ok(())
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
