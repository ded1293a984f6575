//! Plays the replay tests' scenes on a real kernel, and keeps their saved windows.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::process::{Run, as_root, cargo, command};
use crate::scratch::Scratch;
use crate::setup::{apt, python};
use crate::{build, paths, scorecard, vm};

/// The files show where their scenes were played, so that is a place that says nothing.
const PLACE: &str = "/var/tmp/scenes";

#[derive(clap::Args)]
pub struct Args {
    /// Only the tests in `replay` whose names begin so, such as `findings::cpu`
    #[arg(default_value = "", hide_default_value = true)]
    tests: String,
}

pub fn run(args: &Args) -> Result<()> {
    let played = play(&args.tests, "record");
    scorecard::print();
    played?;
    let filter = format!("replay::{}", args.tests);
    cargo(["test", "--workspace", "--test", build::TESTS, "--", &filter])
        .env("PAGESTALL_BLESS", "1")
        .run()
}

/// Plays the scenes of the `tests` in `replay` that begin so. `mode` is "live" or "record".
pub fn play(tests: &str, mode: &str) -> Result<()> {
    const IN_GUEST: [&str; 3] = [
        "guest::",
        "curves::in_a_guest",
        "scorecard::programs::in_a_guest",
    ];
    let mut outcome = Ok(());
    if !IN_GUEST.iter().any(|it| tests.starts_with(it)) {
        outcome = on_this_kernel(&format!("replay::{tests}"), mode);
    }
    for group in IN_GUEST
        .into_iter()
        .filter(|it| it.starts_with(tests) || tests.starts_with(it))
    {
        let (scenes, filter) = (
            format!("--scenes={mode}"),
            format!("replay::{}", group.max(tests)),
        );
        let words = ["vm", "--kernel=6.12", &scenes, "--nocapture", &filter];
        outcome = outcome.and(vm::run(&vm::Args::parse_from(words)));
    }
    outcome
}

fn on_this_kernel(filter: &str, mode: &str) -> Result<()> {
    apt::install(&["chromium", "python3-venv"])?;
    scorecard::install_engines()?;
    let built = build::dev(&["--test", build::TESTS])?;
    let place = Scratch::at(Path::new(PLACE))?;
    let copy = |name| {
        let copy = place.path().join(name);
        paths::copy(&built.get(name)?, &copy).map(|()| copy)
    };
    let mut python = "/usr/bin/python3".into();
    if "replay::pyarrow::".starts_with(filter) || filter.starts_with("replay::pyarrow") {
        python = python::interpreter_in(&place.path().join("venv"), "/usr/bin/python3")?;
    }
    let mut tests = as_root(
        command("unshare")
            .args(["--pid", "--fork", "--mount-proc", "--uts"])
            .args(["sh", "-c", include_str!("record.sh"), "sh"])
            .arg(built.get(build::TESTS)?)
            .args(["--test-threads=1", "--nocapture", filter])
            .args([
                "--skip",
                "replay::guest",
                "--skip",
                "replay::format",
                "--skip",
                "in_a_guest",
            ])
            .env("PAGESTALL_SCENES", mode)
            .env("PAGESTALL_TEST_DIR", place.path())
            .env("PAGESTALL_BIN", copy(build::AGENT)?)
            .env("PAGESTALL_WORKLOAD", copy(build::WORKLOAD)?)
            .env("PAGESTALL_PYTHON", python),
    )?
    .stdout(Stdio::piped())
    .spawn()?;
    for line in BufReader::new(tests.stdout.take().context("no pipe")?).lines() {
        let line = line?;
        if !keep(&line)? {
            println!("{line}");
        }
    }
    ensure!(
        tests.wait()?.success(),
        "a scene did not go as its test expects"
    );
    Ok(())
}

/// Keeps the file or the score that a test has printed on this line. False if there is none.
pub fn keep(line: &str) -> Result<bool> {
    let Some((name, digits)) = line
        .strip_prefix("@@saved ")
        .and_then(|it| it.split_once(' '))
    else {
        return Ok(scorecard::note(line));
    };
    let byte = |pair| Ok(u8::from_str_radix(str::from_utf8(pair)?, 16)?);
    let bytes = digits.trim().as_bytes().chunks(2).map(byte);
    let file = paths::root().join(format!("agent/tests/saved/{name}.pagestall"));
    paths::write(&file, bytes.collect::<Result<Vec<_>>>()?).map(|()| true)
}
