//! Runs one stage that compares readers: it tunes mmap with short pilot runs, and puts the page
//! cache into the right state before each trial.

use std::time::Duration;

use anyhow::{Result, ensure};
use pagestall_reader::{Advice, Method};

use super::bench::Bench;
use super::cache::{self, TOLERANCE};
use super::console::Console;
use super::like::{Choice, Like};
use super::pod::Order;
use super::pressure::Pressure;
use super::results::{Contest, Entry, Memory, Part, Record, Skipped, Way};
use super::rounds::Rounds;
use super::trial::{Trial, Unfinished};
use super::watch::Watch;
use super::{Scenario, Settings, report};
use crate::trial::scan::{Content, Length};

/// How long a trial of a choice may take. A thrashing one could need hours for a whole pass.
pub const CHOICE_TIME: Duration = Duration::from_secs(1);
const PILOT: Duration = Duration::from_millis(600);
/// When a pilot is killed. A bad hint can hold a thread in one batch long after the pilot's end.
const PILOT_PATIENCE: Duration = Duration::from_secs(2);

/// This host cannot set the scenario up. The others may still run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Impossible(pub String);

pub struct Runner<'a> {
    bench: &'a Bench,
    console: &'a Console,
    part: Part,
    like: Option<&'a Like>,
    pressure: Option<Pressure>,
    /// The memory limit of every reader. With `--like`, each choice has its own instead.
    limit: Option<u64>,
}

impl<'a> Runner<'a> {
    pub fn new(
        bench: &'a Bench,
        part: Part,
        settings: &Settings,
        like: Option<&'a Like>,
        console: &'a Console,
    ) -> Result<Self> {
        let limit = match part {
            Part::Scenario(Scenario::Pressure) => {
                Some(bench.memory_limit(settings.memory_limits.first().copied())?)
            }
            Part::Sweep(limit) => Some(limit),
            _ => None,
        };
        let choices = like.iter().flat_map(|it| &it.choices);
        let limits = choices.filter_map(|it| it.room_bytes.map(|room| bench.limit_with(room)));
        let pressure = limits.chain(limit).max().map(Pressure::new).transpose();
        let runner = Self {
            pressure: pressure.map_err(|error| Impossible(format!("{error:#}")))?,
            bench,
            console,
            part,
            like,
            limit,
        };
        if let Some((cgroup, memory)) = runner.pressure.as_ref().zip(runner.memory()) {
            let (what, place) = (report::memory(memory), cgroup.directory());
            console.say(&format!("pressure is {what}, in {place}"));
        }
        Ok(runner)
    }

    fn memory(&self) -> Option<Memory> {
        self.limit.map(|limit| Memory {
            limit,
            room_per_thread: self.bench.room_per_thread(limit),
        })
    }

    /// Returns `None` if every reader was skipped.
    pub fn run(
        &self,
        settings: &Settings,
        watch: &Watch,
        skipped: &mut Vec<Skipped>,
    ) -> Result<Option<Contest>> {
        let part = self.part;
        let mut entries = match self.like {
            Some(like) => Vec::from_iter(like.choices.iter().map(|it| self.entry_of(it))),
            None => Vec::from_iter(settings.readers.iter().map(|it| self.entry(*it))),
        };
        entries.retain(|entry| {
            let obstacle = self.bench.obstacle(method_of(entry));
            skipped.extend(obstacle.map(|reason| entry.skipped(part, reason.into())));
            obstacle.is_none()
        });
        let pilots = entries.iter().filter(|it| is_piloted(it)).count() * Advice::ALL.len();
        let rounds = Rounds::begin(part, settings.repeats, entries.len(), pilots, self.console);
        entries.iter_mut().try_for_each(|entry| self.tune(entry))?;
        rounds.run(&mut entries, skipped, |entry| self.measure(entry, watch))?;
        Ok((!entries.is_empty()).then(|| Contest {
            part,
            memory: self.memory(),
            without_pressure: self.without_pressure(),
            entries,
        }))
    }

    fn without_pressure(&self) -> Option<u64> {
        let (pressure, wanted) = (self.pressure.as_ref()?, self.bench.scan.bytes());
        let is_meant = self.part == Part::Scenario(Scenario::Pressure);
        (is_meant && wanted <= self.limit? && !pressure.was_felt()).then_some(wanted)
    }

    pub fn entry(&self, method: Method) -> Entry {
        Entry::new(Way::Read(method), self.limit, self.bench.window(self.limit))
    }

    fn entry_of(&self, choice: &Choice) -> Entry {
        let limit = choice.room_bytes.map(|room| self.bench.limit_with(room));
        let threads = choice.threads.min(self.bench.threads);
        Entry {
            advice: choice.advice.unwrap_or(Advice::Normal),
            choice: Some(Choice {
                threads,
                ..choice.clone()
            }),
            limit,
            window: self.bench.window(limit),
            ..self.entry(choice.method)
        }
    }

    fn tune(&self, entry: &mut Entry) -> Result<()> {
        if is_piloted(entry) {
            for &advice in Advice::ALL {
                entry.advice = advice;
                let rate = self.pilot(entry)?;
                entry.pilots.push((advice, rate));
            }
            let finished = entry.pilots.iter();
            let finished = finished.filter_map(|(it, rate)| Some((*it, (*rate)?)));
            let best = finished.max_by(|a, b| a.1.total_cmp(&b.1));
            entry.advice = best.map_or(Advice::Normal, |(advice, _)| advice);
        }
        if self.part.scenario() == Scenario::Warm && !entry.way.is_direct() {
            // An untimed pass lets this reader's readahead cache whatever else it would fetch.
            self.prepare(entry, None)?.0.run(None)?;
        }
        Ok(())
    }

    fn pilot(&self, entry: &Entry) -> Result<Option<f64>> {
        (self.console).step(format!("pilot of mmap with {}", entry.advice.name()));
        let prepared = self.prepare(entry, Some(Length::AtMost(self.passes(), PILOT)));
        match prepared.and_then(|(mut trial, _)| trial.run(Some(PILOT_PATIENCE))) {
            Ok(measured) => Ok(Some(measured.bytes as f64 / measured.seconds)),
            Err(error) => error.downcast::<Unfinished>().map(|_| None),
        }
    }

    fn passes(&self) -> u64 {
        match self.like.map(|it| &it.here) {
            Some(shape) if !shape.once || shape.random_bytes.is_some() => u64::MAX,
            _ => self.part.passes(),
        }
    }

    fn measure(&self, entry: &Entry, watch: &Watch) -> Result<Record> {
        let length = (self.like).map(|_| Length::AtMost(self.passes(), CHOICE_TIME));
        let (mut trial, cached) = self.prepare(entry, length)?;
        let (measured, watched) = watch.run(&mut trial)?;
        ensure!(
            length.is_some() || measured.checksum == self.bench.checksum,
            "{} got the checksum {:016x} where pread got {:016x}: is something writing to the files?",
            entry.way.name(),
            measured.checksum,
            self.bench.checksum,
        );
        Ok(Record {
            measured,
            cached,
            watched,
        })
    }

    /// Returns a trial that is ready to start, and the share of its data that is cached. Without a
    /// `length`, the trial makes whole passes.
    pub fn prepare(
        &self,
        entry: &Entry,
        length: Option<Length>,
    ) -> Result<(Trial<'_>, Option<f64>)> {
        let threads = (entry.choice.as_ref()).map_or(self.bench.threads, |it| it.threads);
        let order = Order {
            length: length.unwrap_or(Length::Passes(self.passes())),
            window: entry.window,
            threads,
            pods: self.bench.pods.min(threads),
            quota: self.bench.quota(entry.limit),
            fills_first: self.part.scenario() == Scenario::Warm
                && entry.way.is(Method::UringCached),
            ..self.bench.order(method_of(entry), entry.advice)
        };
        let pressure = self.pressure.as_ref().filter(|_| entry.limit.is_some());
        if let Some(like) = self.like {
            self.cool_down()?;
            if let Some((pressure, limit)) = pressure.zip(entry.limit) {
                pressure.set_limit(limit)?;
            }
            if !like.here.once && !entry.way.is_direct() {
                self.fill_cache(pressure)?;
            }
            let trial = Trial::prepare(&order, pressure, self.console)?;
            return Ok((trial, cache::cached_share(&self.bench.scan)?));
        }
        let trial = Trial::prepare(&order, pressure, self.console)?;
        let cached = match self.part.scenario() {
            Scenario::Warm => self.warm_up()?,
            _ => self.cool_down()?,
        };
        Ok((trial, cached))
    }

    /// Caches as much as the limit allows, as in an engine that has been running for a while.
    fn fill_cache(&self, pressure: Option<&Pressure>) -> Result<()> {
        let order = Order {
            content: Content::Bytes,
            window: 256 << 10,
            threads: 1,
            pods: 1,
            ..self.bench.order(Method::Pread, Advice::Normal)
        };
        Trial::prepare(&order, pressure, self.console)?
            .run(None)
            .map(drop)
    }

    fn cool_down(&self) -> Result<Option<f64>> {
        let cached = cache::evict(&self.bench.scan)?;
        if let Some(share) = cached.filter(|share| *share >= TOLERANCE) {
            Err(Impossible(format!(
                "{:.0}% of the data stays cached when evicted: the files are in memory (tmpfs) \
                 or another process is using them; try a copy on a disk",
                share * 100.0
            )))?;
        }
        Ok(cached)
    }

    fn warm_up(&self) -> Result<Option<f64>> {
        let is_warm = |share: f64| share > 1.0 - TOLERANCE;
        let mut cached = cache::cached_share(&self.bench.scan)?;
        if !cached.is_some_and(is_warm) {
            let order = self.bench.order(Method::Pread, Advice::Normal);
            Trial::prepare(&order, None, self.console)?.run(None)?;
            cached = cache::cached_share(&self.bench.scan)?;
        }
        if let Some(share) = cached.filter(|share| !is_warm(*share)) {
            Err(Impossible(format!(
                "only {:.0}% of the data stays in the cache; try fewer or smaller files",
                share * 100.0
            )))?;
        }
        Ok(cached)
    }
}

fn is_piloted(entry: &Entry) -> bool {
    let is_given = entry.choice.as_ref().is_some_and(|it| it.advice.is_some());
    entry.way.is(Method::MmapTuned) && !is_given
}

fn method_of(entry: &Entry) -> Method {
    match entry.way {
        Way::Read(method) => method,
        Way::Write { .. } => unreachable!("a runner makes only readers"),
    }
}
