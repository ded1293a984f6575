//! What a recording daemon takes from PostgreSQL's throughput.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::child::Child;
use super::clocks::empty_hook;
use super::daemon::Daemon;
use super::table::{Line, Report, Samples, digits};
use super::{Bench, in_rounds};
use crate::process::{Run, command};
use crate::setup::apt;

const PAIRS_PER_REPEAT: u32 = 12;
const REACH_PERCENT: f64 = 2.0;

fn program(name: &str) -> Result<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql")?.flatten();
    let paths = versions.map(|it| it.path().join("bin").join(name));
    paths
        .filter(|it| it.exists())
        .max()
        .with_context(|| format!("no {name}"))
}

/// It refuses to be root, so it is told that it is nobody.
fn as_nobody(name: &str) -> Result<Command> {
    let mut unshare = command("unshare");
    unshare
        .args(["--map-user=65534", "--map-group=65534"])
        .arg(program(name)?);
    Ok(unshare)
}

/// In percent.
struct Loss {
    mean: f64,
    /// Half the width of the mean's 95% interval.
    margin: f64,
}

impl Loss {
    /// Of each of the `rates` against that of the same round `alone`.
    fn of(rates: &[f64], alone: &[f64]) -> Self {
        let losses = (rates.iter().zip(alone)).map(|(rate, alone)| 100.0 * (1.0 - rate / alone));
        let count = rates.len() as f64;
        let mean = losses.clone().sum::<f64>() / count;
        let variance = losses.map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0);
        // Student's t, closely enough from ten values on.
        let margin = (1.96 + 2.7 / (count - 1.0)) * (variance / count).sqrt();
        Self { mean, margin }
    }

    fn show(&self) -> String {
        let [mean, least, most] = [0.0, -self.margin, self.margin].map(|it| digits(self.mean + it));
        format!("{mean} %, 95% interval {least} to {most}")
    }
}

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    apt::install(&["postgresql"])?;
    let data = bench.scratch.path().join("postgresql");
    let socket = format!("@pagestall-bench-{}", std::process::id());
    as_nobody("initdb")?
        .args(["--no-sync", "--no-locale", "-Ubench"])
        .arg(&data)
        .read()?;
    let mut server = as_nobody("postgres")?;
    server.arg("-D").arg(&data).args(["-h", "", "-k", &socket]);
    server.args([
        "--shared_buffers=512MB",
        "--autovacuum=off",
        "--lc_messages=C",
    ]);
    let server = Child::start(server)?;
    server.line_with("ready to accept")?;
    let pgbench = |words: &str| {
        let mut pgbench = command(program("pgbench")?);
        pgbench
            .args(["-h", &socket, "-U", "bench"])
            .args(words.split(' '));
        pgbench.arg("postgres").read()
    };
    pgbench("--initialize --quiet --scale=10")?;
    let seconds = bench.each.as_secs().max(1);
    let rate = || -> Result<f64> {
        let said = pgbench(&format!(
            "-S --no-vacuum --client=4 --jobs=2 --time={seconds}"
        ))?;
        let rate = said
            .lines()
            .find_map(|it| it.strip_prefix("tps = ")?.split(' ').next());
        Ok(rate.context("pgbench gave no rate")?.parse()?)
    };
    let beside_empty_hooks = || {
        let _hooks = (empty_hook(c"sched_switch")?, empty_hook(c"sched_waking")?);
        rate()
    };
    let watched = || Daemon::recording(bench).and_then(|_daemon| rate());
    let contestants: [&dyn Fn() -> Result<f64>; 3] = [&rate, &watched, &beside_empty_hooks];
    rate()?;
    let rounds = bench.repeats * PAIRS_PER_REPEAT;
    let [alone, ours, empty] = in_rounds(rounds, contestants, |run| run())?;
    server.interrupt()?;
    let (ours, empty) = (Loss::of(&ours, &alone), Loss::of(&empty, &alone));
    report.lines.push(Line {
        what: format!("Throughput of `pgbench -S` lost to a recording daemon, {rounds} pairs"),
        ours: ours.show(),
        beside: format!(
            "to empty `switch` and `wake` hooks {}; unwatched {}",
            empty.show(),
            Samples::from_iter(alone).show("/s")
        ),
        reach: format!("all of it at most {REACH_PERCENT} %"),
        holds: ours.mean + ours.margin <= REACH_PERCENT,
    });
    Ok(())
}
