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

mod cache;
mod console;
mod data;
mod errors;
mod folder;
mod in_use;
mod leftovers;
mod like;
mod mode;
mod pressure;
mod protocol;
mod read_stage;
pub mod report;
mod results;
mod rounds;
mod settings;
mod stats;
mod trial;
mod watch;
pub mod worker;
mod workload;
mod write_stage;
mod writer;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail};
pub use console::Console;
use console::Interrupted;
pub use data::LEAST_BYTES;
use errors::CannotSetUp;
use like::Like;
use mode::IoMode;
use pagestall_diagnose::Shape;
use pagestall_model::{Name, units};
use read_stage::Runner;
use results::{Results, Skipped};
use settings::Stage;
pub use settings::{Scenario, Settings};
pub use trial::WORKER_COMMAND;
use watch::Watch;
use workload::Workload;

use crate::trial::scan::{self, Length};

pub fn compare(settings: &Settings, console: &Console) -> Result<Results> {
    remove_leftovers(settings, console);
    let like = settings.like.clone().map(|it| plan(it, settings));
    let like = like.transpose()?;
    let workload = match &like {
        Some(like) => {
            let (here, content) = (&like.here, like.content());
            let folder = data::stand_ins(&settings.directory, &here.files, console)?;
            Some(Workload::generated(
                folder,
                content,
                here.threads,
                here.processes,
                console,
            )?)
        }
        None if settings.scenarios == [Scenario::Write] => None,
        None => Some(Workload::new(settings, console)?),
    };
    if let (Some(workload), None, Some(least)) = (&workload, &like, settings.memory_limits.first())
    {
        workload.memory_limit(Some(*least))?;
    }
    let watch = Watch::start(settings.attribution);
    if let Some(why) = watch.why_off().filter(|_| settings.attribution) {
        console.say(&format!("running without attribution: {why}"));
    }
    let (mut comparisons, mut skipped) = (Vec::new(), Vec::new());
    for stage in settings.stages() {
        let comparison = match &workload {
            Some(workload) if stage.scenario() != Scenario::Write => {
                let runner = Runner::new(workload, stage, settings, like.as_ref(), console);
                runner.and_then(|runner| runner.run(settings, &watch, &mut skipped))
            }
            _ => write_stage::run(settings, &watch, console, &mut skipped),
        };
        match comparison {
            Ok(comparison) => comparisons.extend(comparison),
            Err(error) => skipped.push(Skipped {
                stage,
                reader: None,
                choice: None,
                reason: error.downcast::<CannotSetUp>()?.0,
            }),
        }
    }
    console.clear();
    if comparisons.is_empty() {
        bail!(
            "nothing could be measured. {}",
            report::not_run(&skipped).join(" ")
        );
    }
    Ok(Results {
        setup: match &workload {
            Some(workload) => workload.setup(),
            None => write_stage::setup(&comparisons[0], settings),
        },
        comparisons,
        skipped,
        notes: workload.map_or(Vec::new(), |it| it.notes),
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
        remove_leftovers(settings, console);
        let workload = Workload::new(settings, console)?;
        if let Some(reason) = settings
            .readers
            .iter()
            .find_map(|it| workload.why_unavailable(*it))
        {
            bail!("{reason}");
        }
        let stage = Stage::Scenario(Scenario::Pressure);
        let runner = Runner::new(&workload, stage, settings, None, console)?;
        console.clear();
        for &method in settings.readers.iter().cycle() {
            let mut entry = runner.entry(method);
            entry.advice = scan::options().advice;
            let (mut trial, _) = runner.prepare(&entry, Some(Length::AtMost(u64::MAX, phase)))?;
            let (name, time) = (
                IoMode::Read(method).process_name(),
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
    remove_leftovers(settings, console);
    data::generate(&settings.directory, settings.size, console)?.keep_in(&settings.directory)?;
    let columns = data::default_columns().join(",");
    console.say(&format!("ab reads these files with --columns {columns}"));
    Ok(())
}

fn remove_leftovers(settings: &Settings, console: &Console) {
    let removed = [
        folder::remove_leftovers(&settings.directory),
        pressure::remove_leftovers(),
    ];
    for path in removed.iter().flatten().map(Name::from_os) {
        console.say(&format!("removed {path}, which an earlier run left behind"));
    }
}
