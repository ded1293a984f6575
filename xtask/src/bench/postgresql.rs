//! What a recording daemon takes from PostgreSQL's throughput.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::Bench;
use super::child::Child;
use super::daemon::Daemon;
use super::table::{Line, Report, Samples, digits};
use crate::interrupt;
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

/// The mean, and half the width of its 95% interval.
fn interval(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0);
    // Student's t, closely enough from ten values on.
    (
        mean,
        (1.96 + 2.7 / (count - 1.0)) * (variance / count).sqrt(),
    )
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
    let watched = || Daemon::recording(bench).and_then(|_daemon| rate());
    rate()?;
    let mut pairs = Vec::new();
    for turn in 0..bench.repeats * PAIRS_PER_REPEAT {
        interrupt::check()?;
        pairs.push(if turn % 2 == 0 {
            (rate()?, watched()?)
        } else {
            let ours = watched()?;
            (rate()?, ours)
        });
    }
    server.interrupt()?;
    let losses = Vec::from_iter(
        pairs
            .iter()
            .map(|(alone, ours)| 100.0 * (1.0 - ours / alone)),
    );
    let (mean, half) = interval(&losses);
    report.lines.push(Line {
        what: format!(
            "Throughput of `pgbench -S` lost to a recording daemon, {} pairs",
            pairs.len()
        ),
        ours: format!(
            "{} %, 95% interval {} to {}",
            digits(mean),
            digits(mean - half),
            digits(mean + half)
        ),
        beside: format!(
            "unwatched {}",
            Samples::from_iter(pairs.iter().map(|it| it.0)).show("/s")
        ),
        reach: format!("all of it at most {REACH_PERCENT} %"),
        holds: mean + half <= REACH_PERCENT,
    });
    Ok(())
}
