//! `ab`: the same scan by several readers, each trial in fresh processes that the probes watch.

mod bench;
mod cache;
mod console;
mod contest;
mod data;
mod leftovers;
pub mod pod;
mod pressure;
pub mod report;
mod results;
mod stats;
mod trial;
mod watch;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use pagestall::reader::Method;

use crate::trial::scan::{self, Content, Length};
use crate::{model::Name, units};
use bench::Bench;
use console::Interrupted;
use contest::{Impossible, Runner};
use pressure::Pressure;
use results::{Memory, Results, Setup, Skipped};
use watch::Watch;

pub use console::Console;
pub use data::LEAST_BYTES;
pub use trial::POD_COMMAND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    /// Nothing cached at the start
    Cold,
    /// Everything cached
    Warm,
    /// Cold, under a memory limit that leaves little for cache
    Pressure,
}

impl Scenario {
    fn name(self) -> &'static str {
        match self {
            Self::Cold => "cold",
            Self::Warm => "warm",
            Self::Pressure => "pressure",
        }
    }

    /// Over the files in one trial. Warm, one pass would mostly time the filling of page tables,
    /// which an engine that keeps its mappings does once.
    fn passes(self) -> u64 {
        if self == Self::Warm { 3 } else { 1 }
    }
}

pub struct Settings {
    /// When empty, `size` bytes are generated under `directory`.
    pub files: Vec<PathBuf>,
    pub directory: PathBuf,
    pub size: Option<u64>,
    pub content: Option<Content>,
    pub readers: Vec<Method>,
    pub scenarios: Vec<Scenario>,
    pub threads: usize,
    pub pods: usize,
    pub repeats: Option<usize>,
    pub memory_limit: Option<u64>,
    pub attribution: bool,
}

pub fn compare(settings: &Settings, console: &Console) -> Result<Results> {
    let bench = set_up(settings, console)?;
    if settings.memory_limit.is_some() {
        bench.memory_limit()?;
    }
    let watch = Watch::start(settings.attribution);
    if let Some(why) = watch.why_off().filter(|_| settings.attribution) {
        console.say(&format!("running without attribution: {why}"));
    }
    let (mut contests, mut skipped) = (Vec::new(), Vec::new());
    for &scenario in &settings.scenarios {
        let runner = runner(&bench, scenario, console);
        match runner.and_then(|runner| runner.run(settings, &watch, &mut skipped)) {
            Ok(contest) => contests.extend(contest),
            Err(error) => skipped.push(Skipped {
                scenario,
                reader: None,
                reason: error.downcast::<Impossible>()?.0,
            }),
        }
    }
    console.clear();
    if contests.is_empty() {
        bail!(
            "nothing could be measured. {}",
            report::not_run(&skipped).join(" ")
        );
    }
    Ok(Results {
        setup: Setup {
            files: bench.scan.inputs.len(),
            generated: bench.generated.is_some(),
            file_bytes: bench.file_bytes(),
            wanted_bytes: bench.scan.bytes(),
            columns: match &bench.content {
                Content::Columns(names) => Some(names.clone()),
                _ => None,
            },
            threads: bench.threads,
            pods: bench.pods,
        },
        contests,
        skipped,
        notes: bench.scan.notes(),
        unwatched: watch.why_off().map(String::from),
    })
}

/// Gives each reader `phase` under pressure in turn, until interrupted.
pub fn toggle(settings: &Settings, phase: Duration, console: &Console) -> Result<()> {
    let run = || {
        let bench = set_up(settings, console)?;
        if let Some(obstacle) = settings.readers.iter().find_map(|it| bench.obstacle(*it)) {
            bail!("{obstacle}");
        }
        let runner = runner(&bench, Scenario::Pressure, console)?;
        console.clear();
        for &method in settings.readers.iter().cycle() {
            let mut order = bench.order(Scenario::Pressure, method, scan::options().advice);
            order.length = Length::AtMost(u64::MAX, phase);
            let (mut trial, _) = runner.prepare(&order)?;
            let (name, time) = (pod::name(method), units::seconds(phase.as_secs_f64()));
            // Nobody listening is no reason to stop: the point is the load.
            _ = writeln!(io::stdout(), "{name} for {time}");
            let measured = trial.run(None)?;
            let gb = measured.bytes as f64 / 1e9;
            let (rate, cpu) = (gb / measured.seconds, measured.cpu_seconds / gb);
            console.say(&format!("  {rate:.2} GB/s, {cpu:.2} CPU seconds per GB"));
            for fallback in &measured.fallbacks {
                console.say(&format!("  fallback: {fallback}"));
            }
        }
        Ok(())
    };
    run().or_else(|error: anyhow::Error| error.downcast::<Interrupted>().map(drop))
}

/// Writes the data set into `settings.directory`, for use with other commands.
pub fn generate(settings: &Settings, console: &Console) -> Result<()> {
    clear_up(settings, console);
    data::generate(&settings.directory, settings.size, console)?.keep_in(&settings.directory)?;
    let columns = data::default_columns().join(",");
    console.say(&format!("ab reads these files with --columns {columns}"));
    Ok(())
}

fn clear_up(settings: &Settings, console: &Console) {
    let removed = [data::clear_up(&settings.directory), pressure::clear_up()];
    for path in removed.iter().flatten().map(Name::from_os) {
        console.say(&format!("removed {path}, which an earlier run left behind"));
    }
}

fn set_up(settings: &Settings, console: &Console) -> Result<Bench> {
    clear_up(settings, console);
    let evicts = settings.scenarios.iter().any(|it| *it != Scenario::Warm);
    if evicts && !settings.files.is_empty() {
        console.say(
            "ab only reads your files, but it will evict them from the page cache before each \
             cold trial: other users of them will slow down",
        );
    }
    Bench::new(settings, console)
}

fn runner<'a>(bench: &'a Bench, scenario: Scenario, console: &'a Console) -> Result<Runner<'a>> {
    let mut pressure = None;
    if scenario == Scenario::Pressure {
        let limit = bench.memory_limit()?;
        let cgroup = Pressure::new(limit).map_err(|error| Impossible(format!("{error:#}")))?;
        let memory = Memory {
            limit,
            room_per_thread: bench.room_per_thread(limit),
        };
        let (what, place) = (report::memory(memory), cgroup.directory());
        console.say(&format!("pressure is {what}, in {place}"));
        pressure = Some((cgroup, memory));
    }
    Ok(Runner {
        bench,
        console,
        scenario,
        pressure,
    })
}
