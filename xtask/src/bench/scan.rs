//! What the daemon adds to the A/B's mmap scan.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;

use super::child::{self, number};
use super::clocks::{self, Clocks};
use super::daemon::{self, Daemon};
use super::table::{Line, Report, Samples, digits};
use super::{Bench, data};
use crate::cgroup::Limit;
use crate::paths;
use crate::process::Run;

/// As in the A/B, each process maps the files anew and goes over them this often.
const WARM_PASSES: u32 = 3;

/// The A/B's files, and its choices for this machine.
struct Setup {
    files: Vec<PathBuf>,
    options: String,
    limit_mib: u64,
}

struct Measured {
    hooks: Clocks,
    daemon_ns: f64,
    scan_ns: f64,
}

fn set_up(bench: &Bench) -> Result<Setup> {
    let directory = bench.scratch.path().join("arrow");
    paths::fresh_dir(&directory)?;
    let trial = "ab --no-attribution --readers mmap --scenarios pressure --repeats 1 --format json";
    let trial = child::json(bench.agent(trial).arg("--dir").arg(&directory))?;
    let columns = trial["setup"]["columns"]
        .as_array()
        .context("ab named no columns")?;
    let columns = Vec::from_iter(columns.iter().filter_map(Value::as_str)).join(",");
    let threads = number(&trial, "/setup/threads")?;
    bench
        .agent("ab --generate-only --dir")
        .arg(&directory)
        .read()?;
    Ok(Setup {
        files: paths::files_under(&directory)?,
        options: format!("--reader mmap --format json --columns {columns} --threads {threads}"),
        limit_mib: number(&trial, "/results/0/memory_limit_bytes")? as u64 >> 20,
    })
}

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let setup = set_up(bench)?;
    let limit = Limit::new(setup.limit_mib)?;
    let _clocks = clocks::enable()?;
    let daemon = Daemon::start(bench)?;
    let [warm, pressed] = bench.in_turns([None, Some(&limit)], |limit| {
        measure(bench, &setup, &daemon, *limit)
    })?;
    let pressure = format!("under a {} MiB limit", setup.limit_mib);
    for (scenario, runs, reach) in [("warm", warm, 3.0), (&pressure, pressed, 1.0)] {
        report.hooks(
            &format!("mmap scan, {scenario}"),
            runs.iter().map(|run| &run.hooks),
        );
        let percent = |ns: fn(&Measured) -> f64| {
            Samples::from_iter(runs.iter().map(|run| 100.0 * ns(run) / run.scan_ns))
        };
        let both = percent(|run| run.hooks.ns() + run.daemon_ns);
        let hooks = digits(percent(|run| run.hooks.ns()).median());
        let own = Samples::from_iter(runs.iter().map(|run| run.scan_ns / 1e9));
        report.lines.push(Line {
            what: format!("Hooks and daemon on the A/B's mmap scan, {scenario}"),
            ours: format!("{}, hooks {hooks} %", both.show("%")),
            beside: format!("its own CPU time {}", own.show("s")),
            reach: format!("at most {reach} %"),
            holds: both.median() <= reach,
        });
    }
    report
        .notes
        .push("Each measurement of the mmap scan includes one scrape.".to_owned());
    Ok(())
}

fn measure(
    bench: &Bench,
    setup: &Setup,
    daemon: &Daemon,
    limit: Option<&Limit>,
) -> Result<Measured> {
    let mut read = bench.agent(&format!("read {}", setup.options));
    read.args(&setup.files);
    setup.files.iter().try_for_each(|file| data::chill(file))?;
    match limit {
        Some(limit) => read = limit.around(&read),
        // By a scan of its own, which leaves the folios that a mapping would.
        None => _ = read.arg(format!("--repeat={WARM_PASSES}")).read()?,
    }
    let (hooks, daemon_ns) = (Clocks::of(daemon.pid())?, daemon.cpu_ns()?);
    let (start, mut scan_ns) = (Instant::now(), 0.0);
    // Long enough to hold one of the daemon's own collections.
    while start.elapsed() < bench.each * 5 / 2 {
        scan_ns += number(&child::json(&mut read)?, "/cpu_seconds")? * 1e9;
    }
    daemon::scrape(daemon.address)?;
    let hooks = Clocks::of(daemon.pid())?.since(&hooks);
    Ok(Measured {
        daemon_ns: daemon.cpu_ns()? - daemon_ns,
        // The hooks ran on the scan's own clock.
        scan_ns: scan_ns - hooks.ns(),
        hooks,
    })
}
