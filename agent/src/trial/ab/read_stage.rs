//! Runs one stage that compares readers: it tunes mmap with short pilot runs, and puts the page
//! cache into the right state before each trial.

use std::time::Duration;

use anyhow::{Result, ensure};
use pagestall_reader::{Advice, Method};

use super::cache::{self, TOLERANCE};
use super::console::Console;
use super::errors::{CannotSetUp, Unfinished};
use super::like::{CHOICE_TIME, Choice, Like};
use super::mode::IoMode;
use super::pressure::MemoryCgroup;
use super::protocol::ReadTask;
use super::report;
use super::results::{Comparison, Entry, Memory, Skipped, TrialResult};
use super::rounds::Rounds;
use super::settings::{Scenario, Settings, Stage};
use super::trial::Trial;
use super::watch::Watch;
use super::workload::Workload;
use crate::trial::scan::{Content, Length};

const PILOT: Duration = Duration::from_millis(600);
/// When a pilot is killed. A bad hint can hold a thread in one batch long after the pilot's end.
const PILOT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Runner<'a> {
    workload: &'a Workload,
    console: &'a Console,
    stage: Stage,
    like: Option<&'a Like>,
    pressure: Option<MemoryCgroup>,
    /// The memory limit of every reader. With `--like`, each choice has its own instead.
    limit: Option<u64>,
}

impl<'a> Runner<'a> {
    pub fn new(
        workload: &'a Workload,
        stage: Stage,
        settings: &Settings,
        like: Option<&'a Like>,
        console: &'a Console,
    ) -> Result<Self> {
        let limit = match stage {
            Stage::Scenario(Scenario::Pressure) => {
                Some(workload.memory_limit(settings.memory_limits.first().copied())?)
            }
            Stage::Sweep(limit) => Some(limit),
            _ => None,
        };
        let choices = like.iter().flat_map(|it| &it.choices);
        let limits = choices.filter_map(|it| it.room_bytes.map(|room| workload.limit_with(room)));
        let pressure = limits.chain(limit).max().map(MemoryCgroup::new).transpose();
        let runner = Self {
            pressure: pressure.map_err(|error| CannotSetUp(format!("{error:#}")))?,
            workload,
            console,
            stage,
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
            room_per_thread: self.workload.room_per_thread(limit),
        })
    }

    /// Returns `None` if every reader was skipped.
    pub fn run(
        &self,
        settings: &Settings,
        watch: &Watch,
        skipped: &mut Vec<Skipped>,
    ) -> Result<Option<Comparison>> {
        let stage = self.stage;
        let mut entries = match self.like {
            Some(like) => Vec::from_iter(like.choices.iter().map(|it| self.entry_of(it))),
            None => Vec::from_iter(settings.readers.iter().map(|it| self.entry(*it))),
        };
        entries.retain(|entry| {
            let refusal = self.workload.why_unavailable(method_of(entry));
            skipped.extend(refusal.map(|reason| entry.skipped(stage, reason.into())));
            refusal.is_none()
        });
        let pilots = entries.iter().filter(|it| is_piloted(it)).count() * Advice::ALL.len();
        let rounds = Rounds::begin(stage, settings.repeats, entries.len(), pilots, self.console);
        entries.iter_mut().try_for_each(|entry| self.tune(entry))?;
        rounds.run(&mut entries, skipped, |entry| self.measure(entry, watch))?;
        Ok((!entries.is_empty()).then(|| Comparison {
            stage,
            memory: self.memory(),
            without_pressure: self.without_pressure(),
            entries,
        }))
    }

    fn without_pressure(&self) -> Option<u64> {
        let (pressure, wanted) = (self.pressure.as_ref()?, self.workload.scan.bytes());
        let is_meant = self.stage == Stage::Scenario(Scenario::Pressure);
        (is_meant && wanted <= self.limit? && !pressure.has_reached_limit()).then_some(wanted)
    }

    pub fn entry(&self, method: Method) -> Entry {
        Entry::new(
            IoMode::Read(method),
            self.limit,
            self.workload.window(self.limit),
        )
    }

    fn entry_of(&self, choice: &Choice) -> Entry {
        let limit = choice.room_bytes.map(|room| self.workload.limit_with(room));
        let threads = choice.threads.min(self.workload.threads);
        Entry {
            advice: choice.advice.unwrap_or(Advice::Normal),
            choice: Some(Choice {
                threads,
                ..choice.clone()
            }),
            limit,
            window: self.workload.window(limit),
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
        if self.stage.scenario() == Scenario::Warm && !entry.mode.is_direct() {
            // An untimed pass lets this reader's readahead cache whatever else it would fetch.
            self.prepare(entry, None)?.0.run(None)?;
        }
        Ok(())
    }

    fn pilot(&self, entry: &Entry) -> Result<Option<f64>> {
        (self.console).step(format!("pilot of mmap with {}", entry.advice.name()));
        let prepared = self.prepare(entry, Some(Length::AtMost(self.passes(), PILOT)));
        match prepared.and_then(|(mut trial, _)| trial.run(Some(PILOT_TIMEOUT))) {
            Ok(measured) => Ok(Some(measured.bytes as f64 / measured.seconds)),
            Err(error) => error.downcast::<Unfinished>().map(|_| None),
        }
    }

    fn passes(&self) -> u64 {
        match self.like.map(|it| &it.here) {
            Some(shape) if !shape.once || shape.random_bytes.is_some() => u64::MAX,
            _ => self.stage.passes(),
        }
    }

    fn measure(&self, entry: &Entry, watch: &Watch) -> Result<TrialResult> {
        let length = (self.like).map(|_| Length::AtMost(self.passes(), CHOICE_TIME));
        let (mut trial, cached) = self.prepare(entry, length)?;
        let (measured, watched) = watch.run(&mut trial)?;
        ensure!(
            length.is_some() || measured.checksum == self.workload.checksum,
            "{} got the checksum {:016x} where pread got {:016x}: is something writing to the files?",
            entry.mode.name(),
            measured.checksum,
            self.workload.checksum,
        );
        Ok(TrialResult {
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
        let threads = (entry.choice.as_ref()).map_or(self.workload.threads, |it| it.threads);
        let task = ReadTask {
            length: length.unwrap_or(Length::Passes(self.passes())),
            window: entry.window,
            threads,
            workers: self.workload.workers.min(threads),
            quota: self.workload.quota(entry.limit),
            fills_first: self.stage.scenario() == Scenario::Warm
                && entry.mode.is(Method::UringCached),
            ..self.workload.read_task(method_of(entry), entry.advice)
        };
        let pressure = self.pressure.as_ref().filter(|_| entry.limit.is_some());
        if let Some(like) = self.like {
            self.cool_down()?;
            if let Some((pressure, limit)) = pressure.zip(entry.limit) {
                pressure.set_limit(limit)?;
            }
            if !like.here.once && !entry.mode.is_direct() {
                self.fill_cache(pressure)?;
            }
            let trial = Trial::prepare(&task, pressure, self.console)?;
            return Ok((trial, cache::cached_share(&self.workload.scan)?));
        }
        let trial = Trial::prepare(&task, pressure, self.console)?;
        let cached = match self.stage.scenario() {
            Scenario::Warm => self.warm_up()?,
            _ => self.cool_down()?,
        };
        Ok((trial, cached))
    }

    /// Caches as much as the limit allows, as in an engine that has been running for a while.
    fn fill_cache(&self, pressure: Option<&MemoryCgroup>) -> Result<()> {
        let task = ReadTask {
            content: Content::Bytes,
            window: 256 << 10,
            threads: 1,
            workers: 1,
            ..self.workload.read_task(Method::Pread, Advice::Normal)
        };
        Trial::prepare(&task, pressure, self.console)?
            .run(None)
            .map(drop)
    }

    fn cool_down(&self) -> Result<Option<f64>> {
        let cached = cache::evict(&self.workload.scan)?;
        if let Some(share) = cached.filter(|share| *share >= TOLERANCE) {
            Err(CannotSetUp(format!(
                "{:.0}% of the data stays cached when evicted: the files are in memory (tmpfs) \
                 or another process is using them; try a copy on a disk",
                share * 100.0
            )))?;
        }
        Ok(cached)
    }

    fn warm_up(&self) -> Result<Option<f64>> {
        let is_warm = |share: f64| share > 1.0 - TOLERANCE;
        let mut cached = cache::cached_share(&self.workload.scan)?;
        if !cached.is_some_and(is_warm) {
            let task = self.workload.read_task(Method::Pread, Advice::Normal);
            Trial::prepare(&task, None, self.console)?.run(None)?;
            cached = cache::cached_share(&self.workload.scan)?;
        }
        if let Some(share) = cached.filter(|share| !is_warm(*share)) {
            Err(CannotSetUp(format!(
                "only {:.0}% of the data stays in the cache; try fewer or smaller files",
                share * 100.0
            )))?;
        }
        Ok(cached)
    }
}

fn is_piloted(entry: &Entry) -> bool {
    let is_given = entry.choice.as_ref().is_some_and(|it| it.advice.is_some());
    entry.mode.is(Method::MmapTuned) && !is_given
}

fn method_of(entry: &Entry) -> Method {
    match entry.mode {
        IoMode::Read(method) => method,
        IoMode::Write { .. } => unreachable!("a runner makes only readers"),
    }
}
