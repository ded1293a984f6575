//! The daemon on a host with many threads or processes, and how soon `attribute` is ready.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pagestall_testkit::workload::Gated;
use serde_json::Value;

use super::Bench;
use super::child::{self};
use super::daemon::{self, Daemon, Metrics};
use super::table::{Line, Report, Samples, digits};

const THREADS: [u32; 2] = [10_000, 1_000];
/// Long enough that no scrape is answered from the one before.
const BETWEEN_SCRAPES: Duration = Duration::from_millis(1100);

pub fn threads(bench: &Bench, report: &mut Report) -> Result<()> {
    let [many, few] = bench.in_turns(THREADS, |&threads| {
        let daemon = Daemon::start(bench)?;
        let park = format!("park --name bench-parked --threads {threads}");
        let _parked = child::gated(bench.workload(&park));
        let idle =
            |text| Metrics::parse(text).sum("pagestall_thread_seconds_total", "bench-parked");
        // The first scrape also meets each thread for the first time.
        thread::sleep(BETWEEN_SCRAPES);
        let first = daemon::scrape(daemon.address)?;
        thread::sleep(BETWEEN_SCRAPES);
        let start = Instant::now();
        let second = daemon::scrape(daemon.address)?;
        let millis = start.elapsed().as_secs_f64() * 1e3;
        let seen = idle(&second) - idle(&first);
        ensure!(
            seen >= f64::from(threads),
            "the scrape did not cover all {threads} threads"
        );
        let [resident, maps] = daemon.mib()?;
        Ok([resident + maps, millis, resident, maps])
    })?;
    let figures = [
        ("Daemon's memory, maps included", "MiB", 64.0),
        ("A scrape", "ms", 100.0),
    ];
    for (at, (what, unit, reach)) in figures.into_iter().enumerate() {
        let [many, few] = [&many, &few].map(|runs| Samples::from_iter(runs.iter().map(|r| r[at])));
        let growth = many.median() / few.median();
        report.lines.push(Line {
            what: format!("{what}, 10,000 threads"),
            ours: many.show(unit),
            beside: format!("with 1,000: {}", few.show(unit)),
            reach: format!(
                "at most {reach} {unit}; growth {}x, at most 10x",
                digits(growth)
            ),
            holds: many.median() <= reach && growth <= 10.0,
        });
    }
    let [resident, maps] =
        [2, 3].map(|at| digits(Samples::from_iter(many.iter().map(|run| run[at])).median()));
    report.notes.push(format!(
        "With 10,000 threads the daemon has {resident} MiB resident and {maps} MiB in its maps."
    ));
    Ok(())
}

pub fn crowds(bench: &Bench, report: &mut Report) -> Result<()> {
    const MOST_MIB: f64 = 100.0;
    let lock = bench.scratch.path().join("lock");
    let locking = format!("--sleep-micros 100 --lock {}", lock.display());
    let light = "--compute-micros 50 --sleep-micros 200000";
    for (what, load, copies) in [
        (
            "2,000 processes that compute",
            format!("crowd --workers 2000 {light}"),
            1,
        ),
        (
            "2,000 processes that contend for a lock",
            format!("crowd --workers 2000 {locking}"),
            1,
        ),
        ("a storm of forks", "spawn".to_owned(), super::cpus()),
        (
            "a storm of forks, each with a new name",
            "spawn --unique".to_owned(),
            super::cpus(),
        ),
    ] {
        let [runs] = bench.in_turns([()], |()| {
            let daemon = Daemon::recording(bench)?;
            let loads = Vec::from_iter((0..copies).map(|_| child::gated(bench.workload(&load))));
            loads.iter().for_each(Gated::go);
            // Long enough to fill the judge, and scraped as Prometheus might.
            for _ in 0..4 {
                thread::sleep(Duration::from_secs(5));
                daemon::scrape(daemon.address)?;
            }
            let truths = loads.iter().map(|it| it.stop().0);
            let rate = |it: Value| Some(it["children"].as_f64()? / it["seconds"].as_f64()?);
            let forks = truths.filter_map(rate).sum::<f64>();
            Ok([daemon.peak_mib()?, forks])
        })?;
        let [mib, forks] = [0, 1].map(|at| Samples::from_iter(runs.iter().map(|it| it[at])));
        report.lines.push(Line {
            what: format!("Daemon's peak memory, maps included: {what}"),
            ours: mib.show("MiB"),
            beside: if forks.median() > 0.0 {
                forks.show("forks/s")
            } else {
                String::new()
            },
            reach: format!("under {MOST_MIB} MiB"),
            holds: runs.iter().all(|it| it[0] < MOST_MIB),
        });
    }
    Ok(())
}

pub fn startup(bench: &Bench, report: &mut Report) -> Result<()> {
    let target = child::gated(bench.workload("park"));
    let [millis] = bench.in_turns([()], |()| {
        let start = Instant::now();
        let attribute = child::start(bench.agent(&format!("attribute --pid {}", target.pid())))?;
        attribute.logged("ready");
        Ok(start.elapsed().as_secs_f64() * 1e3)
    })?;
    let millis = Samples::from_iter(millis);
    report.lines.push(Line {
        what: "`attribute`, from start to ready".to_owned(),
        ours: millis.show("ms"),
        beside: String::new(),
        reach: "at most 500 ms".to_owned(),
        holds: millis.median() <= 500.0,
    });
    Ok(())
}
