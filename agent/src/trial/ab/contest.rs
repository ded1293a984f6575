//! Runs one scenario: pilots, then rounds of trials in alternating order.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pagestall::reader::{Advice, Method};

use super::bench::Bench;
use super::cache::{self, TOLERANCE};
use super::console::Console;
use super::pod::Order;
use super::pressure::Pressure;
use super::results::{Contest, Entry, Memory, Record, Skipped};
use super::trial::{Trial, Unfinished};
use super::watch::Watch;
use super::{Scenario, Settings};
use crate::trial::scan::{self, Length};

const PILOT: Duration = Duration::from_millis(600);
/// A bad hint can hold a thread in one batch for long after the pilot's end.
const PILOT_PATIENCE: Duration = Duration::from_secs(2);
/// Without `--repeats`: the most rounds, and the fewest once a scenario has taken `HURRY`.
const ROUNDS: usize = 5;
const FEWEST_ROUNDS: usize = 3;
const HURRY: Duration = Duration::from_secs(25);

/// This host cannot set the scenario up. The others may still run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Impossible(pub String);

pub struct Runner<'a> {
    pub bench: &'a Bench,
    pub console: &'a Console,
    pub scenario: Scenario,
    pub pressure: Option<(Pressure, Memory)>,
}

impl Runner<'_> {
    /// `None` when every reader ended up in `skipped`.
    pub fn run(
        &self,
        settings: &Settings,
        watch: &Watch,
        skipped: &mut Vec<Skipped>,
    ) -> Result<Option<Contest>> {
        let (scenario, start) = (self.scenario, Instant::now());
        let mut skip = |method, reason: String| {
            let reader = Some(method);
            skipped.push(Skipped {
                scenario,
                reader,
                reason,
            });
        };
        let rounds = settings.repeats.unwrap_or(ROUNDS);
        let pilots = usize::from(settings.readers.contains(&Method::MmapTuned)) * Advice::ALL.len();
        let steps = pilots + rounds * settings.readers.len();
        self.console.begin(scenario.name(), steps);
        let mut entries = Vec::new();
        for &method in &settings.readers {
            match self.bench.obstacle(method) {
                Some(reason) => skip(method, reason.into()),
                None => entries.push(self.enter(method)?),
            }
        }

        for round in 0..rounds {
            if settings.repeats.is_none() && round >= FEWEST_ROUNDS && start.elapsed() > HURRY {
                break;
            }
            let mut turns: Vec<_> = entries.iter_mut().collect();
            turns.retain(|entry| entry.trials.len() == round);
            if round % 2 == 1 {
                turns.reverse();
            }
            for entry in turns {
                let name = entry.method.name();
                self.console.step(format!("{name}, round {}", round + 1));
                match self.measure(entry, watch) {
                    Ok(record) => entry.trials.push(record),
                    Err(error) => {
                        skip(entry.method, error.downcast::<Unfinished>()?.to_string());
                        entry.trials.clear();
                    }
                }
            }
        }
        entries.retain(|entry| !entry.trials.is_empty());
        Ok((!entries.is_empty()).then(|| Contest {
            scenario,
            memory: self.pressure.as_ref().map(|(_, memory)| *memory),
            without_pressure: self.without_pressure(),
            window: self.bench.window(scenario),
            entries,
        }))
    }

    fn without_pressure(&self) -> Option<u64> {
        let ((pressure, memory), wanted) = (self.pressure.as_ref()?, self.bench.scan.bytes());
        (wanted <= memory.limit && !pressure.was_felt()).then_some(wanted)
    }

    fn enter(&self, method: Method) -> Result<Entry> {
        let mut pilots = Vec::new();
        if method == Method::MmapTuned {
            for &advice in Advice::ALL {
                pilots.push((advice, self.pilot(advice)?));
            }
        }
        let finished = pilots.iter().filter_map(|(it, rate)| Some((*it, (*rate)?)));
        let best = finished.max_by(|a, b| a.1.total_cmp(&b.1));
        let advice = best.map_or(Advice::Normal, |(advice, _)| advice);
        if self.scenario == Scenario::Warm && !scan::options().is_direct(method) {
            // Lets its read-ahead fetch whatever else it likes to have.
            let order = self.bench.order(self.scenario, method, advice);
            self.prepare(&order)?.0.run(None)?;
        }
        Ok(Entry {
            method,
            advice,
            pilots,
            trials: Vec::new(),
        })
    }

    fn pilot(&self, advice: Advice) -> Result<Option<f64>> {
        (self.console).step(format!("pilot of mmap with {}", advice.name()));
        let mut order = self.bench.order(self.scenario, Method::MmapTuned, advice);
        order.length = Length::AtMost(self.scenario.passes(), PILOT);
        let prepared = self.prepare(&order);
        match prepared.and_then(|(mut trial, _)| trial.run(Some(PILOT_PATIENCE))) {
            Ok(measured) => Ok(Some(measured.bytes as f64 / measured.seconds)),
            Err(error) => error.downcast::<Unfinished>().map(|_| None),
        }
    }

    fn measure(&self, entry: &Entry, watch: &Watch) -> Result<Record> {
        let order = self.bench.order(self.scenario, entry.method, entry.advice);
        let (mut trial, cached) = self.prepare(&order)?;
        let (measured, watched) = watch.run(&mut trial)?;
        ensure!(
            measured.checksum == self.bench.checksum,
            "{} got the checksum {:016x} where pread got {:016x}: is something writing to the files?",
            entry.method.name(),
            measured.checksum,
            self.bench.checksum,
        );
        Ok(Record {
            measured,
            cached,
            watched,
        })
    }

    /// A trial that is ready to go, and the share of its data that is cached.
    pub fn prepare(&self, order: &Order) -> Result<(Trial<'_>, Option<f64>)> {
        let pressure = self.pressure.as_ref().map(|(pressure, _)| pressure);
        let trial = Trial::prepare(order, pressure, self.console)?;
        let cached = match self.scenario {
            Scenario::Warm => self.warm_up()?,
            Scenario::Cold | Scenario::Pressure => self.cool_down()?,
        };
        Ok((trial, cached))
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
            let mut order = self
                .bench
                .order(self.scenario, Method::Pread, Advice::Normal);
            order.length = Length::Passes(1);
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
