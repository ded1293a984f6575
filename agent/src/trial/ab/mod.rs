//! `pagestall ab`: a fair comparison of mmap with other ways of reading, on this host.
//!
//! A run is a list of *stages*: the scenarios cold, warm, pressure and write, a sweep of memory
//! limits, or the choices of `--like`. Each stage compares several *entries* (usually readers), and
//! measures each in several *trials*. A trial is a set of fresh *worker* processes.
//!
//! - [`settings`] and [`workload`] say what is to be read, and [`data`] generates it if need be.
//! - [`read_stage`] and [`write_stage`] set up the page cache and the memory limit for each trial.
//! - [`trial`] starts the [`worker`]s and talks to them in the [`protocol`], while [`watch`]
//!   attributes their time with the agent's own probes.
//! - [`results`] holds the measurements, and [`report`] presents them.
//!
//! These rules keep the comparison fair:
//!
//! - No trial inherits another's mappings or buffers, and the share of the data that is cached is
//!   checked before each reading trial.
//! - The entries take turns in alternating order ([`rounds`]), so that drift affects all alike.
//! - Every trial that makes whole passes must produce the same checksum.
//! - An entry wins only if its lead is beyond the noise ([`stats`]).
//!
//! The user's files are never written, and only the trial's own files are evicted. Temporary files
//! and cgroups are removed on exit, or by the next run if this one is killed ([`leftovers`]).

mod bench;
mod cache;
mod console;
mod contest;
mod data;
mod folder;
mod leftovers;
mod like;
mod live;
pub mod pod;
mod pressure;
pub mod report;
mod results;
mod rounds;
mod stats;
mod trial;
mod watch;
mod write;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use bench::Bench;
pub use console::Console;
use console::Interrupted;
use contest::{Impossible, Runner};
pub use data::LEAST_BYTES;
use like::Like;
use pagestall_diagnose::Shape;
use pagestall_model::{Name, units};
use pagestall_reader::Method;
use results::{Part, Results, Skipped, Way};
pub use trial::POD_COMMAND;
use watch::Watch;

use crate::trial::scan::{self, Content, Length};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    /// Nothing is in the page cache at the start
    Cold,
    /// All the data is in the page cache
    Warm,
    /// Cold, under a memory limit that leaves little for the page cache
    Pressure,
    /// Buffered writes compared with direct writes, under a memory limit
    Write,
}

impl Scenario {
    fn name(self) -> &'static str {
        match self {
            Self::Cold => "cold",
            Self::Warm => "warm",
            Self::Pressure => "pressure",
            Self::Write => "write",
        }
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
    /// In rising order. With more than one, the pressure scenario is run at each (a sweep).
    pub memory_limits: Vec<u64>,
    /// The load to imitate. It replaces the files, readers and scenarios.
    pub like: Option<Shape>,
    /// Evict files even if others are using them.
    pub in_place: bool,
    pub attribution: bool,
}

impl Settings {
    fn evicts(&self) -> bool {
        self.scenarios
            .iter()
            .any(|it| matches!(it, Scenario::Cold | Scenario::Pressure))
    }

    fn parts(&self) -> Vec<Part> {
        let limits = &self.memory_limits;
        let parts = |scenario: &Scenario| match scenario {
            Scenario::Pressure if limits.len() > 1 => {
                limits.iter().copied().map(Part::Sweep).collect()
            }
            _ => vec![Part::Scenario(*scenario)],
        };
        match self.like {
            Some(_) => vec![Part::Choices],
            None => self.scenarios.iter().flat_map(parts).collect(),
        }
    }
}

pub fn compare(settings: &Settings, console: &Console) -> Result<Results> {
    clear_up(settings, console);
    let like = settings.like.clone().map(|it| plan(it, settings));
    let like = like.transpose()?;
    let bench = match &like {
        Some(like) => {
            let (here, content) = (&like.here, like.content());
            let folder = data::stand_ins(&settings.directory, &here.files, console)?;
            Some(Bench::generated(
                folder,
                content,
                here.threads,
                here.processes,
                console,
            )?)
        }
        None if settings.scenarios == [Scenario::Write] => None,
        None => Some(Bench::new(settings, console)?),
    };
    if let (Some(bench), None, Some(least)) = (&bench, &like, settings.memory_limits.first()) {
        bench.memory_limit(Some(*least))?;
    }
    let watch = Watch::start(settings.attribution);
    if let Some(why) = watch.why_off().filter(|_| settings.attribution) {
        console.say(&format!("running without attribution: {why}"));
    }
    let (mut contests, mut skipped) = (Vec::new(), Vec::new());
    for part in settings.parts() {
        let contest = match &bench {
            Some(bench) if part.scenario() != Scenario::Write => {
                let runner = Runner::new(bench, part, settings, like.as_ref(), console);
                runner.and_then(|runner| runner.run(settings, &watch, &mut skipped))
            }
            _ => write::run(settings, &watch, console, &mut skipped),
        };
        match contest {
            Ok(contest) => contests.extend(contest),
            Err(error) => skipped.push(Skipped {
                part,
                reader: None,
                choice: None,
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
        setup: match &bench {
            Some(bench) => bench.setup(),
            None => write::setup(&contests[0], settings),
        },
        contests,
        skipped,
        notes: bench.map_or(Vec::new(), |it| it.notes),
        like,
        unwatched: watch.why_off().map(String::from),
    })
}

fn plan(shape: Shape, settings: &Settings) -> Result<Like> {
    let fitting = folder::default_bytes(&settings.directory)?.min(shape.data_bytes());
    let bytes = settings.size.unwrap_or(fitting.max(LEAST_BYTES));
    let cpus = std::thread::available_parallelism()?.get();
    Ok(Like::new(shape, bytes, cpus, &settings.memory_limits))
}

/// Runs each reader in turn under memory pressure, for `phase` each, until interrupted.
pub fn toggle(settings: &Settings, phase: Duration, console: &Console) -> Result<()> {
    let run = || {
        clear_up(settings, console);
        let bench = Bench::new(settings, console)?;
        if let Some(obstacle) = settings.readers.iter().find_map(|it| bench.obstacle(*it)) {
            bail!("{obstacle}");
        }
        let part = Part::Scenario(Scenario::Pressure);
        let runner = Runner::new(&bench, part, settings, None, console)?;
        console.clear();
        for &method in settings.readers.iter().cycle() {
            let mut entry = runner.entry(method);
            entry.advice = scan::options().advice;
            let (mut trial, _) = runner.prepare(&entry, Some(Length::AtMost(u64::MAX, phase)))?;
            let (name, time) = (
                pod::name(Way::Read(method)),
                units::seconds(phase.as_secs_f64()),
            );
            // A closed standard output is no reason to stop, since the purpose is to make load.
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
    let removed = [folder::clear_up(&settings.directory), pressure::clear_up()];
    for path in removed.iter().flatten().map(Name::from_os) {
        console.say(&format!("removed {path}, which an earlier run left behind"));
    }
}
