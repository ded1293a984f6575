//! Static checks of every language in the tree.

use std::path::Path;

use anyhow::Result;

use super::all;
use crate::process::{Run, cargo, command};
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
    ])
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
