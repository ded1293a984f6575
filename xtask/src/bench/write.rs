//! The direct writer beside fio: a new file, durable at the end.

use std::fs::{self, File};

use anyhow::Result;

use super::Bench;
use super::child::{self, number};
use super::table::{Line, Report, Samples};
use crate::process::command;

const BYTES: u64 = 2 << 30;
const SETTINGS: [&str; 5] = [
    "--ioengine=psync --bs=8m",
    "--ioengine=io_uring --bs=512k --iodepth=32",
    "--ioengine=io_uring --bs=2m --iodepth=4",
    "--ioengine=io_uring --bs=4m --iodepth=8",
    "--ioengine=libaio --bs=1m --iodepth=16",
];

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let folder = bench.scratch.path();
    let write = |setting: &Option<&str>| {
        let speed = if let Some(setting) = setting {
            let mut fio = command("fio");
            fio.args([
                "--output-format=json",
                "--name=bench",
                "--filename=written",
                "--rw=write",
            ]);
            fio.args(["--direct=1", "--end_fsync=1", &format!("--size={BYTES}")]);
            fio.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
                .current_dir(folder);
            number(
                &child::json(fio.args(setting.split(' ')))?,
                "/jobs/0/write/bw_bytes",
            )?
        } else {
            let mut ours = bench.workload(&format!("replace --times 1 --bytes {BYTES}"));
            BYTES as f64 / number(&child::json(ours.arg(folder.join("written")))?, "/seconds")?
        };
        fs::remove_file(folder.join("written"))?;
        File::open(folder)?.sync_all()?;
        Ok(speed)
    };
    // Blocks that were never written can be slow, which would count against the first setting.
    write(&None)?;
    let pilots = SETTINGS.iter().map(|it| Ok((write(&Some(it))?, *it)));
    let mut pilots: Vec<(f64, &str)> = pilots.collect::<Result<_>>()?;
    pilots.sort_by(|a, b| b.0.total_cmp(&a.0));
    let finalists = [pilots[0].1, pilots[1].1];
    let runs = bench.in_turns([None, Some(finalists[0]), Some(finalists[1])], write)?;
    let [ours, theirs @ ..] = runs.map(Samples::from_iter);
    let best = usize::from(theirs[1].median() > theirs[0].median());
    let what = "`Writer`, a new file of 2 GiB made durable";
    report
        .lines
        .push(Line::race(what, &ours, "fio", &theirs[best], 0.9));
    report.notes.push(format!(
        "{what}: fio's best of {} settings was `{}`.",
        SETTINGS.len(),
        finalists[best]
    ));
    Ok(())
}
