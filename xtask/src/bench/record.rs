//! What the daemon's record costs to write and to read, beside atop; and how steady `compare` is.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use pagestall_testkit::workload::Gated;

use super::Bench;
use super::child::{self};
use super::daemon::{Daemon, Metrics};
use super::table::{Line, Report, Samples, digits};
use crate::paths;
use crate::process::{Run, command};

const BUSY: usize = 20;
/// One whole stream of the record.
const MINUTE: Duration = Duration::from_secs(60);
const HEADER_BYTES: usize = 48;
const WINDOW: u8 = 2;
const TRIES: usize = 20;

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let (folder, log) = (
        bench.scratch.path().join("record"),
        bench.scratch.path().join("atop.log"),
    );
    let data = bench.scratch.path().join("busy");
    bench.workload("write --mib 16").arg(&data).read()?;
    let mut load = vec![child::gated(bench.workload("park --threads 1000"))];
    for number in 0..BUSY {
        let mut workload = bench
            .workload(["nap --work-micros 300", "executor --tasks 1 --pause-ms 10"][number % 2]);
        workload
            .args((number % 2 == 1).then_some(&data))
            .arg(format!("--name=busy-{number}"));
        load.push(child::gated(workload));
    }
    load.iter().for_each(Gated::go);

    let mut agent = bench.agent("daemon --listen 127.0.0.1:0 --no-closer-looks --record");
    agent.arg(&folder);
    let daemon = Daemon::start_as(agent)?;
    let mut atop = command("atop");
    // Without process accounting, which is the whole host's setting.
    atop.env("ATOPACCT", "").arg("-w").arg(&log).arg("1");
    let (atop, before, began) = (child::start(atop)?, daemon.cpu_ns()?, Instant::now());
    sleep(MINUTE + Duration::from_secs(6));
    let (ours, seconds) = (daemon.cpu_ns()? - before, began.elapsed().as_secs_f64());
    let (metrics, atop) = (Metrics::scrape(daemon.address)?, child::interrupt(atop)?);
    let [bytes, ticks] =
        ["pagestall_record_bytes", "pagestall_record_ticks_total"].map(|it| metrics.sum(it, ""));
    drop((daemon, load));

    let (each, share) = (bytes / ticks / BUSY as f64, ours / seconds / 1e7);
    report.lines.push(Line {
        what: format!("record, for each of {BUSY} busy processes and each tick"),
        ours: format!("{} bytes", digits(each)),
        beside: format!(
            "atop {} bytes",
            digits(log.metadata()?.len() as f64 / seconds / BUSY as f64)
        ),
        reach: "250 bytes".into(),
        holds: each <= 250.0,
    });
    report.lines.push(Line {
        what: "the recording daemon's CPU time, 1,000 threads".into(),
        ours: format!(
            "{}% of a core, a tick each {} s",
            digits(share),
            digits(seconds / ticks)
        ),
        beside: format!("atop {}%", digits(100.0 * atop.usage.cpu_seconds / seconds)),
        reach: "1%".into(),
        holds: share < 1.0,
    });
    read_a_day(bench, &folder, report)
}

fn read_a_day(bench: &Bench, folder: &Path, report: &mut Report) -> Result<()> {
    let day = bench.scratch.path().join("day");
    let segment = paths::files_under(folder)?.pop().context("no segment")?;
    let noon = repeat_for_a_day(&paths::read(&segment)?, &day)? + 43_200;
    let five_minutes = (0..bench.repeats).map(|_| {
        let began = Instant::now();
        bench
            .agent(&format!("report --from @{noon} --to @{}", noon + 300))
            .arg(&day)
            .read()?;
        Ok(began.elapsed().as_secs_f64())
    });
    let five_minutes: Samples = five_minutes.collect::<Result<_>>()?;
    report.lines.push(Line {
        what: "report of five minutes out of a day".into(),
        ours: five_minutes.show("s"),
        beside: String::new(),
        reach: "1 s".into(),
        holds: five_minutes.median() <= 1.0,
    });
    let mut whole = bench.agent("report --format html --output /dev/null");
    whole.arg(&day);
    let ended = child::wait(child::start(whole)?)?;
    report.lines.push(Line {
        what: "report of the whole day".into(),
        ours: format!(
            "{} MiB, {} s of CPU time",
            digits(ended.usage.peak_mib),
            digits(ended.usage.cpu_seconds)
        ),
        beside: String::new(),
        reach: "200 MiB".into(),
        holds: ended.usage.peak_mib <= 200.0,
    });
    Ok(())
}

/// Fills `day` with copies of the segment's first minute, under later times. Returns the first, in seconds.
fn repeat_for_a_day(segment: &[u8], day: &Path) -> Result<u64> {
    let long = |record: &[u8], at: usize| {
        u64::from_le_bytes(record[at..at + 8].try_into().unwrap_or_default())
    };
    let (mut records, mut rest) = (Vec::new(), segment);
    // Up to the record that begins the second minute.
    let length = loop {
        let header = rest
            .get(..HEADER_BYTES)
            .context("the record has no whole minute")?;
        let record;
        (record, rest) = rest.split_at(HEADER_BYTES + long(header, 16) as u32 as usize);
        if record[10] == WINDOW && record[11] != 0 && records.len() > 1 {
            break long(record, 32) - long(segment, 32);
        }
        records.extend((record[10] == WINDOW || records.is_empty()).then_some(record));
    };
    fs::create_dir(day)?;
    // Nine, since a minute may be a tick too long.
    for (number, first) in (0..86_400_000_000_000_u64.div_ceil(length))
        .step_by(9)
        .enumerate()
    {
        let (mut file, mut sequence) = (Vec::new(), 0_u32..);
        for (minute, record) in
            (first..first + 9).flat_map(|minute| records.iter().map(move |it| (minute, it)))
        {
            let mut record = record.to_vec();
            record[12..16].copy_from_slice(&sequence.next().unwrap_or(0).to_le_bytes());
            for at in [24, 32] {
                let time = long(&record, at) + minute * length;
                record[at..at + 8].copy_from_slice(&time.to_le_bytes());
            }
            let checksum = crc32fast::hash(&record[..44]);
            record[44..48].copy_from_slice(&checksum.to_le_bytes());
            file.extend(record);
        }
        let start =
            humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(long(&file, 24)));
        fs::write(
            day.join(format!(
                "{number:06}-{}.pagestall",
                start.to_string().replace(['-', ':'], "")
            )),
            file,
        )?;
    }
    Ok(long(segment, 24) / 1_000_000_000)
}

/// Each run of a load is compared with the one before.
pub fn compare(bench: &Bench, report: &mut Report) -> Result<()> {
    let data = bench.scratch.path().join("compared");
    bench.workload("write --mib 64").arg(&data).read()?;
    command("sync").arg(&data).run()?;
    for load in ["read --direct --block-kib 64", "mutex --threads 4 --file"] {
        let (file, mut unchanged) = (
            |run: usize| bench.scratch.path().join(format!("run-{}", run % 2)),
            0,
        );
        for run in 0..=TRIES {
            let mut attribute = bench.agent("attribute --output /dev/null --save");
            attribute
                .arg(file(run))
                .arg("--")
                .arg(&bench.workload)
                .args(load.split(' '));
            attribute
                .arg(&data)
                .arg(format!("--seconds={}", bench.each.as_secs_f64()));
            child::wait(child::start(attribute)?)?;
            if run > 0 {
                let comparison = child::json(
                    bench
                        .agent("compare --format json")
                        .args([file(run - 1), file(run)]),
                )?;
                unchanged += usize::from(comparison["changed"] == false);
                report.notes.extend(
                    (comparison["changed"] != false)
                        .then(|| format!("{}\n", comparison["verdict"])),
                );
            }
        }
        report.lines.push(Line {
            what: format!("compare, two runs of `{load}`"),
            ours: format!("{unchanged} of {TRIES} unchanged"),
            beside: String::new(),
            reach: format!("{}", TRIES - 1),
            holds: unchanged + 1 >= TRIES,
        });
    }
    Ok(())
}
