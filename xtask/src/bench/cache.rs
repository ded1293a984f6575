//! The reader's own cache: beside a kept mmap, beside no cache, and between tenants.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::child::{self, number};
use super::readers::read;
use super::table::{Line, Report, Samples, digits};
use super::{Bench, data};

const WARM_MIB: u64 = 1024;
/// Half of what `ab` wants of its files.
const ROOMIER_LIMIT: &str = "192M";
const QUOTA_MIB: u64 = 256;
const SCANNERS: u64 = 64;
const CROWD: u64 = 10_000;

pub fn speeds(bench: &Bench, report: &mut Report) -> Result<()> {
    let file = data::noise(bench, WARM_MIB)?;
    data::warm(&file)?;
    let passes = 1 + (bench.each.as_secs_f64() * 15.0).ceil() as u64;
    for (what, load, least) in [("scan", "", 0.9), ("random 8 KiB", "--random 8K", 0.75)] {
        // The first pass fills the cache or the page tables, so it is taken off.
        let runs = bench.in_turns(["uring-cached", "mmap"], |reader| {
            let all = read(
                bench,
                &file,
                &format!("--reader {reader} {load} --repeat {passes}"),
            )?;
            let each = number(&all, "/bytes")? / passes as f64;
            ensure!(
                all["cache"]["disk_bytes"].as_f64() <= Some(each),
                "the data does not fit in the cache"
            );
            let seconds = number(&all, "/seconds")? - number(&all, "/first_pass_seconds")?;
            Ok(each * (passes - 1) as f64 / seconds)
        })?;
        let [ours, theirs] = runs.map(Samples::from_iter);
        let what = format!("`uring-cached`, warm {what}");
        report
            .lines
            .push(Line::race(&what, &ours, "mmap", &theirs, least));
    }
    for (what, flags) in [
        ("cold", "cold".to_owned()),
        ("under pressure", "pressure".to_owned()),
        (
            "with room for a third",
            format!("pressure --memory-limit {ROOMIER_LIMIT}"),
        ),
    ] {
        let mut ab = bench.agent(&format!(
            "ab --format json --no-attribution --size 1G --readers uring-cached,uring --repeats {} --scenarios {flags}",
            bench.repeats
        ));
        let found = child::json(ab.arg("--dir").arg(bench.scratch.path()))?;
        let speeds = |index: usize| {
            let all = found["results"][index]["bytes_per_second"].as_array();
            let all = all.with_context(|| format!("ab left a reader out: {}", found["skipped"]))?;
            anyhow::Ok(Samples::from_iter(all.iter().filter_map(Value::as_f64)))
        };
        let what = format!("`uring-cached` in `ab`, {what}");
        report
            .lines
            .push(Line::race(&what, &speeds(0)?, "uring", &speeds(1)?, 0.9));
    }
    Ok(())
}

pub fn tenants(bench: &Bench, report: &mut Report) -> Result<()> {
    let file = data::noise(bench, 2048)?;
    let [beside, crowded, alone] = bench.in_turns([SCANNERS, CROWD, 0], |scanners| {
        let flags = format!("tenants --quota-mib {QUOTA_MIB} --scanners {scanners}");
        child::json(bench.workload(&flags).arg(&file))
    })?;
    let figure = |runs: &[Value], key| {
        runs.iter()
            .map(|it| number(it, key))
            .collect::<Result<Samples>>()
    };
    let quotas = 2.0 * QUOTA_MIB as f64;
    let scanned = figure(&beside, "/scanned_bytes")?.per(f64::from(1 << 20));
    ensure!(scanned.median() > quotas, "the scan hardly ran");
    let [with, without] =
        [figure(&crowded, "/hit_rate")?, figure(&alone, "/hit_rate")?].map(|it| it.per(0.01));
    let moved = (with.median() - without.median()).abs();
    report.lines.push(Line {
        what: "A tenant's hit rate while another scans".into(),
        ours: with.show("%"),
        beside: format!("alone {}", without.show("%")),
        reach: format!("{} points; under 2", digits(moved)),
        holds: moved < 2.0,
    });
    let peak = figure(&beside, "/peak_bytes")?.per(f64::from(1 << 20));
    report.lines.push(Line {
        what: format!("That process's peak memory, with {SCANNERS} reads wanted at once"),
        ours: peak.show("MiB"),
        beside: format!("quotas {quotas} MiB"),
        reach: format!("{}x; at most 1.1x", digits(peak.median() / quotas)),
        holds: peak.median() <= 1.1 * quotas,
    });
    let most = figure(&crowded, "/peak_bytes")?.per(f64::from(1 << 20));
    let each_kib = (most.median() - peak.median()) * 1024.0 / CROWD as f64;
    report.lines.push(Line {
        what: format!("The same with {CROWD} reads of 128 KiB"),
        ours: most.show("MiB"),
        beside: format!("{}x the quotas", digits(most.median() / quotas)),
        reach: format!("{} KiB more for each task; under a page", digits(each_kib)),
        holds: each_kib < 4.0,
    });
    Ok(())
}
