//! The memory of `attribute` at ten times the usual size, in each direction.

use std::fs::{self, File};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pagestall_testkit::process::Running;
use pagestall_testkit::workload::Gated;
use serde_json::Value;

use super::Bench;
use super::child::{self, number};
use super::maps::maps_mib;
use super::table::{Line, Report, digits};
use crate::interrupt;

const REACH_MIB: f64 = 150.0;
const CHILDREN: u32 = 30_000;
const FILES: u32 = 100_000;
const LONG: Duration = Duration::from_secs(300);

/// Two reports of one target, since each format has its own way to grow.
struct Watch {
    agents: [Running; 2],
    json: PathBuf,
}

impl Watch {
    fn start(bench: &Bench, target: &Gated) -> Result<Self> {
        let path = |kind| (bench.scratch.path()).join(format!("{}.{kind}", target.pid()));
        let start = |format, extra| {
            let words = format!("attribute -p {} -d 1h -f {format}", target.pid());
            let mut agent = bench.agent(&words);
            agent.arg("-o").arg(path(format));
            agent.arg(format!("--{extra}")).arg(path(extra));
            let agent = child::start(agent)?;
            agent.logged("ready");
            anyhow::Ok(agent)
        };
        Ok(Self {
            agents: [start("json", "save")?, start("html", "folded")?],
            json: path("json"),
        })
    }

    /// The greater peak in MiB, maps included, and the JSON report.
    fn stop(self) -> Result<(f64, Value)> {
        let mut most = 0.0_f64;
        for agent in self.agents {
            most = most.max(maps_mib(agent.pid())? + child::interrupt(agent)?.usage.peak_mib);
        }
        Ok((most, serde_json::from_slice(&fs::read(self.json)?)?))
    }
}

/// Watches `target` while `load` runs, or else the target itself.
fn measure(bench: &Bench, target: Gated, load: Option<Gated>) -> Result<(f64, Value)> {
    let watch = Watch::start(bench, &target)?;
    let running = load.as_ref().unwrap_or(&target);
    running.go();
    running.truth();
    watch.stop()
}

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let gated = |words: &str| child::gated(bench.workload(words));
    let (rest, _) = measure(bench, gated("park --seconds 2"), None)?;
    let mut add = |what: &str, mib: f64| {
        report.lines.push(Line {
            what: format!("`attribute`'s peak memory, maps included: {what}"),
            ours: format!("{} MiB", digits(mib)),
            beside: format!("at rest: {} MiB", digits(rest)),
            reach: format!("under {REACH_MIB} MiB"),
            holds: mib < REACH_MIB,
        });
    };

    // It goes on beside the others, whose churn it must also bear.
    let (began, slow) = (Instant::now(), gated("spawn --pause-micros 20000"));
    let long = Watch::start(bench, &slow)?;
    slow.go();

    let parent = gated(&format!("spawn --count {CHILDREN} --pages 4 --unique"));
    let (mib, json) = measure(bench, parent, None)?;
    let processes = json["processes"].as_array().into_iter().flatten();
    let counts = processes.map(|process| number(process, "/process_count"));
    let counted = counts.sum::<Result<f64>>()?;
    ensure!(
        counted == f64::from(CHILDREN + 1),
        "the report has {counted} processes"
    );
    drop(json);
    add("30,000 short children", mib);

    let parked = gated("park --threads 10000 --unique --seconds 5");
    add("10,000 named threads", measure(bench, parked, None)?.0);

    let mut reader = bench.workload(&format!("files --mapped --passes 1 --count {FILES}"));
    reader.arg(sparse_files(bench)?);
    let reader = child::gated(reader);
    add("100,000 files", measure(bench, reader, None)?.0);

    let others = Some(gated("spawn --count 40000 --unique"));
    let (mib, _) = measure(bench, gated("park"), others)?;
    add("beside 40,000 forks of others", mib);

    while began.elapsed() < LONG {
        interrupt::check()?;
        thread::sleep(Duration::from_secs(1));
    }
    add("five minutes at 50 forks a second", long.stop()?.0);
    Ok(())
}

/// Holes enter the page cache as data does, and take no room on the disk.
fn sparse_files(bench: &Bench) -> Result<PathBuf> {
    let directory = bench.scratch.path().join("many");
    fs::create_dir(&directory)?;
    for number in 0..FILES {
        File::create(directory.join(number.to_string()))?.set_len(4096)?;
    }
    Ok(directory)
}
