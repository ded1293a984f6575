//! DataFusion over our store and over `LocalFileSystem`: the same program, with one flag.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pagestall_testkit::cgroup::{Cgroup, inside};

use super::child::{self};
use super::table::{Line, Report, Samples, digits};
use super::{Bench, data};
use crate::build;
use crate::process::{Run, command};

const NAME: &str = "pagestall-datafusion";
const ROWS: u64 = 8 << 20;
const COLUMNS: u64 = 16;
/// The same six that `ab` reads.
const CHOSEN: [u64; 6] = [1, 2, 5, 8, 11, 14];
const ROUNDS: usize = 6;
/// Under half of what a query reads.
const LIMIT_MIB: u64 = 160;
const CACHE_UNDER_LIMIT: &str = "64M";

pub fn program(given: Option<&Path>) -> Result<PathBuf> {
    match given {
        Some(path) => Ok(path.canonicalize()?),
        None => build::executables(build::datafusion("build").arg("--release"))?.get(NAME),
    }
}

struct Timed {
    /// The median of the rounds after the first.
    seconds: f64,
    cpu_seconds: f64,
    answer: String,
}

fn time(command: Command) -> Result<Timed> {
    let ended = child::wait(child::start(command)?)?;
    let round = |line: &str| {
        line.strip_prefix("round ")?
            .split(' ')
            .nth(1)?
            .parse::<f64>()
            .ok()
    };
    let rounds = Samples::from_iter(ended.said.lines().filter_map(round).skip(1));
    Ok(Timed {
        seconds: rounds.median(),
        cpu_seconds: ended.usage.cpu_seconds / ROUNDS as f64,
        answer: ended
            .said
            .lines()
            .filter(|line| line.starts_with('|'))
            .collect(),
    })
}

pub fn run(bench: &Bench, program: &Path, report: &mut Report) -> Result<()> {
    let sql = |flags: &str, statement: &str| {
        let mut sql = command(program);
        sql.args(flags.split_whitespace()).arg(statement);
        sql
    };
    let column = |it| {
        format!(
            "(value * {}) % 1000000000039 AS c{it}",
            2_654_435_761 + 7_919_000 * it
        )
    };
    let columns = Vec::from_iter((0..COLUMNS).map(column)).join(", ");
    let maxima = CHOSEN.map(|it| format!("max(c{it} % 1000)")).join(", ");
    for format in ["parquet", "arrow"] {
        let file = bench.scratch.path().join(format!("table.{format}"));
        let name = file
            .to_str()
            .context("the folder's name is not UTF-8")?
            .replace('\'', "''");
        let options = match format {
            "parquet" => {
                "OPTIONS ('format.compression' 'snappy', 'format.max_row_group_size' '122880')"
            }
            _ => "",
        };
        let copy = format!(
            "COPY (SELECT {columns} FROM generate_series(1, {ROWS})) TO '{name}' {options}"
        );
        sql("", &copy).read()?;
        let query = format!("SELECT {maxima} FROM '{name}'");
        // DataFusion asks any store for all of an Arrow file's batches at once.
        let held_mib = match format {
            "arrow" => file.metadata()?.len() >> 20,
            _ => 0,
        };
        for (state, least) in [("warm", 0.95), ("under pressure", 1.5)] {
            let limit = (state != "warm").then(|| Cgroup::memory(Some(held_mib + LIMIT_MIB)));
            let ours = format!(
                "--cache {}",
                limit.as_ref().map_or("4G", |_| CACHE_UNDER_LIMIT)
            );
            let runs = bench.in_turns([ours.as_str(), "--local"], |flags| {
                data::chill(&file)?;
                let sql = sql(&format!("{flags} --repeat {ROUNDS}"), &query);
                time(match &limit {
                    Some(limit) => inside(limit.directory(), &sql),
                    None => sql,
                })
            })?;
            let answers = BTreeSet::from_iter(runs.iter().flatten().map(|it| &it.answer));
            ensure!(answers.len() == 1, "the answers differ: {answers:?}");
            let [ours, theirs] = runs.map(|runs| {
                let figure = |of: fn(&Timed) -> f64| Samples::from_iter(runs.iter().map(of));
                (
                    figure(|it| it.seconds),
                    figure(|it| it.cpu_seconds).median(),
                )
            });
            let ratio = theirs.0.median() / ours.0.median();
            let show = |(seconds, cpu): &(Samples, f64)| {
                format!("{}, {} s of CPU", seconds.show("s"), digits(*cpu))
            };
            report.lines.push(Line {
                what: format!("DataFusion on {format}, {state}"),
                ours: show(&ours),
                beside: format!("`LocalFileSystem` {}", show(&theirs)),
                reach: format!("{}x; at least {least}x", digits(ratio)),
                holds: ratio >= least,
            });
        }
        std::fs::remove_file(file)?;
    }
    Ok(())
}
