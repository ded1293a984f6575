//! The daemon on a host with many threads, and how soon `attribute` is ready.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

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
