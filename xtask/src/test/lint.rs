//! Static checks of every language in the tree.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::process::{Run, all, cargo, command};
use crate::setup::{apt, python, toolchain};
use crate::{build, ebpf, paths};

const RUFF: &str = "--config=xtask/ruff.toml";

pub fn rust() -> Result<()> {
    toolchain::linters()?;
    all([
        cargo(["fmt", "--all", "--check"]).run(),
        cargo(["fmt", "--check", "--manifest-path", build::DATAFUSION]).run(),
        cargo([
            "clippy",
            "--locked",
            "--workspace",
            "--all-targets",
            "--all-features",
        ])
        .args(["--keep-going", "--", "-Dwarnings"])
        .run(),
        // Without its features, as an engine gets it.
        cargo(["clippy", "--locked", "--package", build::READER])
            .args(["--", "-Dwarnings"])
            .run(),
        ebpf::lint(),
        the_pure_half_is_light(),
    ])
}

/// A rule's tests are quick only while they need none of the agent's large dependencies.
fn the_pure_half_is_light() -> Result<()> {
    const HEAVY: [&str; 6] = ["aya", "arrow", "parquet", "rustls", "crossterm", "ratatui"];
    let tree = cargo([
        "tree",
        "--locked",
        "--prefix=none",
        "--package",
        build::SCENES,
    ])
    .read()?;
    let heavy = tree
        .lines()
        .find(|line| HEAVY.iter().any(|it| line.starts_with(it)));
    ensure!(
        heavy.is_none(),
        "{} depends on {}",
        build::SCENES,
        heavy.unwrap_or_default()
    );
    Ok(())
}

pub fn rustdoc() -> Result<()> {
    cargo(["doc", "--workspace", "--no-deps", "--all-features"])
        .env("RUSTDOCFLAGS", "-Dwarnings")
        .run()
}

pub fn scripts() -> Result<()> {
    apt::provide(&[("shellcheck", "shellcheck")])?;
    let python = python::interpreter()?;
    let files = build::source_files()?;
    let on_python_files = |args: &[&str]| {
        command(&python)
            .arg("-m")
            .args(args)
            .args(files.iter().filter(|file| has_extension(file, "py")))
            .run()
    };
    all([
        on_python_files(&["ruff", "check", RUFF]),
        on_python_files(&["ruff", "format", "--check", RUFF]),
        on_python_files(&["mypy", "--config-file=xtask/mypy.ini"]),
        command("shellcheck")
            .args(files.iter().filter(|file| is_shell(file)))
            .run(),
    ])
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|found| found == extension)
}

fn is_shell(file: &Path) -> bool {
    let contents = paths::read(&paths::root().join(file)).unwrap_or_default();
    let first_line = contents.split(|&byte| byte == b'\n').next();
    has_extension(file, "sh")
        || first_line.is_some_and(|line| line.starts_with(b"#!") && line.ends_with(b"sh"))
}
