//! The reference reader beside fio and beside tokio's own files.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::child::{self, number};
use super::table::{Line, Report, Samples, digits};
use super::{Bench, cpus, data};
use crate::paths;
use crate::process::{Run, command};
use crate::setup::python;

const FILE_MIB: u64 = 2048;
const CACHED_MIB: u64 = 256;
const RANDOM_DEPTH: u32 = 32;
const TASKS: u32 = 64;
/// fio's request sizes, depths and batches, each tried with one job and with one for each CPU.
const SEQUENTIAL: [(&str, u32, u32); 6] = [
    ("128k", 128, 16),
    ("256k", 64, 1),
    ("512k", 32, 1),
    ("512k", 32, 8),
    ("1m", 32, 4),
    ("4m", 8, 1),
];

fn queue(depth: u32, batch: u32) -> String {
    format!(
        "--iodepth={depth} --iodepth_batch_submit={batch} --iodepth_batch_complete_max={depth} \
         --fixedbufs --registerfiles"
    )
}

/// Bytes a second.
fn fio(file: &Path, setting: &str, time: Duration) -> Result<f64> {
    let mut fio = command("fio");
    fio.args([
        "--output-format=json",
        "--readonly",
        "--name=bench",
        "--group_reporting",
    ]);
    fio.args([
        "--ioengine=io_uring",
        "--direct=1",
        "--thread",
        "--time_based",
    ]);
    fio.arg(format!("--runtime={}ms", time.as_millis().max(1)));
    // Huge pages for its buffers, as our reader has: fewer segments can double the speed.
    fio.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
    // A colon in its file name would start another.
    fio.current_dir(file.parent().unwrap_or(file));
    fio.arg("--filename").args(file.file_name());
    number(
        &child::json(fio.args(setting.split(' ')))?,
        "/jobs/0/read/bw_bytes",
    )
}

pub fn read(bench: &Bench, file: &Path, options: &str) -> Result<Value> {
    child::json(
        bench
            .agent(&format!("read --format json {options}"))
            .arg(file),
    )
}

/// Bytes a second. What the kernel did not grant goes to the notes.
fn speeds(runs: &[Value], report: &mut Report) -> Result<Samples> {
    let fallbacks = runs.iter().filter_map(|run| run["fallbacks"].as_array());
    for fallback in BTreeSet::from_iter(fallbacks.flatten().map(Value::to_string)) {
        report
            .notes
            .push(format!("{} fell back: {fallback}", runs[0]["reader"]));
    }
    let speed = |run| Ok(number(run, "/bytes")? / number(run, "/seconds")?);
    runs.iter().map(speed).collect()
}

struct Race<'a> {
    what: String,
    /// Its name, and the bytes a second that make one.
    unit: (&'static str, f64),
    settings: Vec<String>,
    /// Our options, given fio's best speed in the pilots.
    options: &'a dyn Fn(f64) -> String,
}

/// Pilots are noisy, so fio's best two settings both run, and the better median counts.
fn race(bench: &Bench, race: Race, report: &mut Report) -> Result<()> {
    let file = data::noise(bench, FILE_MIB)?;
    // A new file's first reading can be slow, which would count against the first setting.
    read(bench, &file, "--reader uring")?;
    let mut pilots = Vec::new();
    for setting in &race.settings {
        pilots.push((fio(&file, setting, bench.each / 2)?, setting.as_str()));
    }
    pilots.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut runs = Vec::new();
    let finalists = [pilots[0].1, pilots[1].1];
    let [_, first, second] =
        bench.in_turns([None, Some(finalists[0]), Some(finalists[1])], |it| {
            if let Some(setting) = it {
                return fio(&file, setting, bench.each);
            }
            runs.push(read(bench, &file, &(race.options)(pilots[0].0))?);
            Ok(0.0)
        })?;
    let [first, second] = [first, second].map(Samples::from_iter);
    let (theirs, setting) = if first.median() >= second.median() {
        (first, finalists[0])
    } else {
        (second, finalists[1])
    };
    let ours = speeds(&runs, report)?;
    let (ratio, (unit, size)) = (ours.median() / theirs.median(), race.unit);
    let count = race.settings.len();
    report.notes.push(format!(
        "{}: fio's best of {count} settings was `{setting}`.",
        race.what
    ));
    report.lines.push(Line {
        what: race.what,
        ours: ours.per(size).show(unit),
        beside: format!("`fio` {}", theirs.per(size).show(unit)),
        reach: format!("{}x; at least 0.95x", digits(ratio)),
        holds: ratio >= 0.95,
    });
    Ok(())
}

pub fn sequential(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut settings = Vec::new();
    for jobs in BTreeSet::from([1, cpus().min(16) as u64]) {
        let share = FILE_MIB / jobs;
        for (size, depth, batch) in SEQUENTIAL {
            settings.push(format!(
                "--rw=read --bs={size} --numjobs={jobs} --size={share}m --offset_increment={share}m {}",
                queue(depth, batch)
            ));
        }
    }
    let race_of = Race {
        what: "`read --reader uring`, sequential, checksum included".to_owned(),
        unit: ("GB/s", 1e9),
        settings,
        options: &|_| format!("--reader uring --duration {}", bench.each.as_secs_f64()),
    };
    race(bench, race_of, report)
}

pub fn random(bench: &Bench, report: &mut Report) -> Result<()> {
    let setting = |batch| {
        let queue = queue(RANDOM_DEPTH, batch);
        format!("--rw=randread --bs=4k --norandommap {queue}")
    };
    let race_of = Race {
        what: format!("`read --reader uring`, random 4 KiB, one thread at depth {RANDOM_DEPTH}"),
        unit: ("k reads/s", 4096e3),
        settings: [1, 4, 8, RANDOM_DEPTH].map(setting).into(),
        // By count, since with --duration the same blocks would come round again.
        options: &|speed| {
            let count = (speed / 4096.0 * bench.each.as_secs_f64()).ceil();
            format!("--reader uring --random 4K --threads 1 --depth {RANDOM_DEPTH} --count {count}")
        },
    };
    race(bench, race_of, report)
}

pub fn tokio(bench: &Bench, report: &mut Report) -> Result<()> {
    let file = data::noise(bench, CACHED_MIB)?;
    data::warm(&file)?;
    let seconds = bench.each.as_secs_f64();
    let [ours, theirs] = bench.in_turns(["uring-tokio --buffered", "tokio-fs"], |reader| {
        let options = format!("--reader {reader} --random 8K --tasks {TASKS} --duration {seconds}");
        read(bench, &file, &options)
    })?;
    let same = |run: &Value| run["checksum"] == ours[0]["checksum"];
    ensure!(
        ours.iter().chain(&theirs).all(same),
        "the readers' checksums differ"
    );
    let (ours, theirs) = (speeds(&ours, report)?, speeds(&theirs, report)?);
    let ratio = ours.median() / theirs.median();
    report.lines.push(Line {
        what: format!("`uring-tokio`, cached random 8 KiB, {TASKS} tasks on each CPU"),
        ours: ours.per(8192e3).show("k reads/s"),
        beside: format!("`tokio-fs` {}", theirs.per(8192e3).show("k reads/s")),
        reach: format!("{}x; at least 5x", digits(ratio)),
        holds: ratio >= 5.0,
    });
    Ok(())
}

pub fn batches(bench: &Bench, report: &mut Report) -> Result<()> {
    let file = bench.scratch.path().join("batches.arrow");
    let script = paths::root().join("xtask/src/bench/batches.py");
    command(python::interpreter()?)
        .arg(script)
        .arg(&file)
        .run()?;
    let mut checksums = BTreeSet::new();
    // The whole command, since the headers are read before its own clock starts.
    let runs = bench.in_turns(["uring", "mmap"], |reader| {
        data::chill(&file)?;
        let start = Instant::now();
        let run = read(bench, &file, &format!("--reader {reader}"))?;
        checksums.insert(run["checksum"].to_string());
        Ok(start.elapsed().as_secs_f64())
    })?;
    ensure!(checksums.len() == 1, "the readers' checksums differ");
    let [ours, theirs] = runs.map(Samples::from_iter);
    let ratio = ours.median() / theirs.median();
    report.lines.push(Line {
        what: "`uring`, 200,000 Arrow batches of ten rows, cold".to_owned(),
        ours: ours.show("s"),
        beside: format!("`mmap` {}", theirs.show("s")),
        reach: format!("{}x; at most 2x", digits(ratio)),
        holds: ratio <= 2.0,
    });
    Ok(())
}
