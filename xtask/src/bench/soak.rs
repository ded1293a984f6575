//! The daemon under process churn, thrash and concurrent scrapes.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use pagestall_testkit::cgroup::{Cgroup, inside};
use pagestall_testkit::workload::Gated;
use serde_json::Value;

use super::child::{self, number};
use super::clocks::descriptors;
use super::daemon::{Daemon, Metrics};
use super::table::{Line, Report, Samples, digits};
use super::{Bench, data};
use crate::interrupt;

const SCRAPERS: u64 = 4;
/// The name of the churning processes whose faults are compared with the kernel's count.
const COUNTED: &str = "soak-counted";
/// The faults of the churner's own report, which come after its count was taken.
const REPORT_FAULTS: f64 = 200.0;
const LOST: &str = "pagestall_lost_events_total";
const FLAT: f64 = 1.05;
/// Lets connections close, and keeps a scrape from being answered from the one before.
const SETTLE: Duration = Duration::from_millis(1500);

#[derive(Default)]
struct Scrapes {
    done: u64,
    failures: Vec<String>,
    fallen: Vec<String>,
}

pub fn run(bench: &Bench, duration: Duration, report: &mut Report) -> Result<()> {
    let file = data::noise(bench, 256)?;
    let limit = Cgroup::memory(Some(32));
    let mut daemon = Daemon::recording(bench)?;
    let mut scan = bench.workload("scan --name soak-thrash --threads 4");
    let counted =
        format!("spawn --name {COUNTED} --prefix {COUNTED} --pages 100 --pause-micros 1000");
    let mut loads = [
        child::gated(bench.workload(&counted)),
        child::gated(bench.workload("spawn --unique --prefix soak- --pause-micros 1000")),
        child::gated(inside(limit.directory(), scan.arg(file))),
    ];
    let at_rest = |daemon: &Daemon| -> Result<_> {
        thread::sleep(SETTLE);
        let open = descriptors(daemon.pid())?.len();
        Ok((Metrics::scrape(daemon.address)?, open))
    };
    let (before, open_before) = at_rest(&daemon)?;

    loads.iter().for_each(Gated::go);
    let (over, address) = (&AtomicBool::new(false), daemon.address);
    let (memory, scrapes) = thread::scope(|scope| {
        let pauses = (1..=SCRAPERS).map(|n| Duration::from_millis(300 * n));
        let scraper = |pause| scope.spawn(move || keep_scraping(address, pause, over));
        let scrapers = Vec::from_iter(pauses.map(scraper));
        let memory = watch(&mut daemon, &mut loads, duration);
        over.store(true, Ordering::Relaxed);
        let scrapes: Result<Vec<_>, _> = scrapers.into_iter().map(|it| it.join()).collect();
        anyhow::Ok((memory?, scrapes.map_err(|_| anyhow!("a scraper panicked"))?))
    })?;
    loads.iter().for_each(Gated::go);
    let (counted, unique) = (loads[0].truth().0, loads[1].truth().0);
    let (after, open_after) = at_rest(&daemon)?;
    let rise = |metric: &str, label: &str| after.sum(metric, label) - before.sum(metric, label);

    // The first quarter is for the groups to fill.
    let quarter = |n: usize| {
        let part = &memory[memory.len() * n / 4..memory.len() * (n + 1) / 4];
        Samples::from_iter(part.iter().copied())
    };
    let (early, late) = (quarter(1), quarter(3));
    let failures = Vec::from_iter(scrapes.iter().flat_map(|it| &it.failures));
    let fallen = Vec::from_iter(scrapes.iter().flat_map(|it| &it.fallen));
    let done: u64 = scrapes.iter().map(|it| it.done).sum();
    let lines = [
        Line {
            what: "Soak: memory in the last quarter".to_owned(),
            ours: late.show("MiB"),
            beside: format!("in the second: {}", early.show("MiB")),
            reach: format!("at most {FLAT}x"),
            holds: late.median() <= early.median() * FLAT,
        },
        Line {
            what: "Soak: descriptors afterwards".to_owned(),
            ours: open_after.to_string(),
            beside: format!("before: {open_before}"),
            reach: "no more".to_owned(),
            holds: open_after <= open_before,
        },
        Line {
            what: format!("Soak: {done} scrapes by {SCRAPERS} clients"),
            ours: format!("{} failed, {} counters fell", failures.len(), fallen.len()),
            beside: String::new(),
            reach: "none".to_owned(),
            holds: done > 0 && failures.is_empty() && fallen.is_empty(),
        },
        faults(&counted, rise)?,
    ];
    let examples = failures.iter().take(3).chain(fallen.iter().take(3));
    report
        .notes
        .extend(examples.map(|it| format!("Soak: {it}")));
    let kinds = after
        .0
        .keys()
        .filter_map(|series| series.strip_prefix(LOST));
    let losses = kinds.filter(|kind| rise(LOST, kind) > 0.0);
    let losses = Vec::from_iter(losses.map(|kind| format!("{} `{kind}`", rise(LOST, kind))));
    let refaults = rise("pagestall_page_cache_refault_bytes_total", "soak-thrash");
    report.notes.push(format!(
        "The soak ran for {}, with {} uniquely named processes and {} GB of refaults. \
         Events that the daemon reported lost or, for switches, repaired: {}.",
        humantime::format_duration(duration),
        number(&unique, "/children")?,
        digits(refaults / 1e9),
        if losses.is_empty() {
            "none".to_owned()
        } else {
            losses.join(", ")
        },
    ));
    let holds = lines.iter().all(|line| line.holds);
    report.lines.extend(lines);
    ensure!(holds, "the soak did not hold");
    Ok(())
}

/// The daemon's memory, all through `duration`.
fn watch(daemon: &mut Daemon, loads: &mut [Gated], duration: Duration) -> Result<Vec<f64>> {
    let (start, mut memory) = (Instant::now(), Vec::new());
    let mut next_word = duration / 10;
    while start.elapsed() < duration || memory.len() < 4 {
        thread::sleep(Duration::from_millis(500));
        interrupt::check()?;
        daemon.child.assert_alive();
        loads.iter_mut().for_each(|it| it.0.assert_alive());
        let mib = daemon.mib()?.iter().sum();
        memory.push(mib);
        if start.elapsed() >= next_word {
            next_word += duration / 10;
            eprintln!("{:>5} s: {} MiB", start.elapsed().as_secs(), digits(mib));
        }
    }
    Ok(memory)
}

fn keep_scraping(address: SocketAddr, pause: Duration, over: &AtomicBool) -> Scrapes {
    let (mut scrapes, mut last) = (Scrapes::default(), Metrics::default());
    while !over.load(Ordering::Relaxed) {
        match Metrics::scrape(address) {
            Ok(metrics) => {
                scrapes.fallen.extend(metrics.fallen_since(&last));
                last = metrics;
            }
            Err(error) => scrapes.failures.push(format!("{error:#}")),
        }
        scrapes.done += 1;
        thread::sleep(pause);
    }
    scrapes
}

/// Only a reported loss of a whole thread excuses missing faults, and only that thread's.
fn faults(churner: &Value, rise: impl Fn(&str, &str) -> f64) -> Result<Line> {
    let count = |whose: &str| -> Result<f64> {
        let of_kind = |kind| number(churner, &format!("/run/{whose}{kind}_faults"));
        Ok(of_kind("minor")? + of_kind("major")?)
    };
    let (children, theirs) = (number(churner, "/children")?, count("children_")?);
    let known = theirs + count("")?;
    let counted = rise(
        "pagestall_page_faults_total",
        &format!("name=\"{COUNTED}\""),
    );
    let lost = ["\"threads\"", "\"exits\""].map(|kind| rise(LOST, kind));
    let lost = lost[0] + lost[1];
    let excused = lost * (theirs / children).ceil();
    Ok(Line {
        what: format!("Soak: faults of {children} short-lived processes"),
        ours: format!("{counted}, with {lost} threads reported lost"),
        beside: format!("getrusage: {known}"),
        reach: format!("within {REPORT_FAULTS}, but for reported losses"),
        holds: (known - excused - REPORT_FAULTS..=known + REPORT_FAULTS).contains(&counted),
    })
}
