//! The Rust tests that run on this machine.

use std::env;
use std::ffi::OsString;

use anyhow::Result;

use super::all;
use crate::process::{Run, as_root, cargo, command};
use crate::scratch::Scratch;
use crate::setup::{apt, debs, python, toolchain};
use crate::{build, paths};

const TEST: [&str; 4] = ["test", "--locked", "--workspace", "--no-fail-fast"];

/// The tests' settings, with an absolute path wherever the caller gave one.
fn environment(scratch: &Scratch) -> Result<Vec<(&'static str, OsString)>> {
    let python = paths::from_env("PAGESTALL_PYTHON").map_or_else(python::interpreter, Ok)?;
    let corpus = paths::from_env("PAGESTALL_ARROW_TESTING").map(Into::into);
    let variables = [
        ("PAGESTALL_PYTHON", Some(python.into())),
        ("PAGESTALL_TEST_DIR", Some(scratch.path().into())),
        ("PAGESTALL_ARROW_TESTING", corpus),
        ("CI", env::var_os("CI")),
        // Root must leave no files in the user's virtual environment.
        ("PYTHONDONTWRITEBYTECODE", Some("1".into())),
    ];
    let set = |(name, value): (_, Option<_>)| Some((name, value?));
    Ok(variables.into_iter().filter_map(set).collect())
}

fn scratch() -> Result<Scratch> {
    let default = || paths::target().join("tmp");
    Scratch::under(&paths::from_env("PAGESTALL_TEST_DIR").unwrap_or_else(default))
}

pub fn unit(filter: Option<&str>) -> Result<()> {
    let scratch = scratch()?;
    let environment = environment(&scratch)?;
    let test = |targets: &[&str]| {
        cargo(TEST)
            .args(targets)
            .args(filter)
            .envs(environment.clone())
            .run_tests()
    };
    all([test(&["--lib", "--bins", "--examples"]), test(&["--doc"])])
}

pub fn integration(filter: Option<&str>) -> Result<()> {
    with_the_binary(filter, "")
}

pub fn scenes(filter: Option<&str>) -> Result<()> {
    crate::scorecard::install_engines()?;
    with_the_binary(filter.or(Some("replay::")), "live")
}

pub fn datafusion(filter: Option<&str>) -> Result<()> {
    toolchain::linters()?;
    all([
        build::datafusion("test")
            .arg("--no-fail-fast")
            .args(filter)
            .run(),
        build::datafusion("clippy")
            .args(["--all-targets", "--", "-Dwarnings"])
            .run(),
    ])
}

fn with_the_binary(filter: Option<&str>, scenes: &str) -> Result<()> {
    apt::provide(&[
        ("chromium", "chromium"),
        ("setpriv", "util-linux"),
        ("objcopy", "binutils"),
        ("curl", "curl"),
        ("ip", "iproute2"),
        ("openssl", "openssl"),
        ("node", "nodejs"),
        ("jcmd", "default-jdk-headless"),
    ])?;
    debs::borrow_pprof()?;
    debs::borrow("prometheus", "prometheus")?;
    debs::borrow("promtool", "prometheus")?;
    let built = build::dev(&["--test", build::TESTS])?;
    let scratch = scratch()?;

    // Only the tests run as root, not the compiler. Were sudo's variables left, the agent would
    // run the tests' workloads as the user.
    let runner = as_root(
        command("env")
            .args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"])
            .envs(environment(&scratch)?)
            .env("PAGESTALL_SCENES", scenes)
            .env("PAGESTALL_BIN", built.get(build::AGENT)?)
            .env("PAGESTALL_WORKLOAD", built.get(build::WORKLOAD)?),
    )?;
    let words = std::iter::once(runner.get_program()).chain(runner.get_args());
    let words = serde_json::Value::from_iter(words.map(|word| word.to_string_lossy()));
    cargo(TEST)
        .args(["--test", "*", "--config"])
        .arg(format!("target.'cfg(unix)'.runner={words}"))
        .args(["--", "--test-threads=1"])
        .args(filter)
        .run_tests()
}
