//! What a run found.

use std::collections::BTreeSet;

use pagestall::reader::{Advice, Method};

use super::Scenario;
use super::pod::Measured;
use super::stats::Sample;
use super::watch::Watched;

pub struct Results {
    pub setup: Setup,
    pub contests: Vec<Contest>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
    /// Why there is no attribution, if so.
    pub unwatched: Option<String>,
}

pub struct Setup {
    pub files: usize,
    pub generated: bool,
    pub file_bytes: u64,
    /// In one pass.
    pub wanted_bytes: u64,
    /// `None` for all.
    pub columns: Option<Vec<String>>,
    pub threads: usize,
    pub pods: usize,
}

pub struct Skipped {
    pub scenario: Scenario,
    /// `None` for the whole scenario.
    pub reader: Option<Method>,
    pub reason: String,
}

/// One scenario, with at least one reader.
pub struct Contest {
    pub scenario: Scenario,
    pub memory: Option<Memory>,
    /// The bytes wanted, if they fit under the limit and no reader came up against it.
    pub without_pressure: Option<u64>,
    pub window: usize,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub struct Memory {
    pub limit: u64,
    pub room_per_thread: u64,
}

/// One reader in one scenario, with at least one trial.
pub struct Entry {
    pub method: Method,
    pub advice: Advice,
    /// Bytes a second with each advice; `None` where the pilot had to be stopped.
    pub pilots: Vec<(Advice, Option<f64>)>,
    pub trials: Vec<Record>,
}

pub struct Record {
    pub measured: Measured,
    /// The share of the wanted bytes that was cached at the start.
    pub cached: Option<f64>,
    pub watched: Option<Watched>,
}

impl Entry {
    pub fn sample(&self, figure: impl Fn(&Measured) -> f64) -> Sample {
        Sample::new(self.trials.iter().map(|trial| figure(&trial.measured)))
    }

    pub fn seconds(&self) -> Sample {
        self.sample(|it| it.seconds)
    }

    pub fn gb_per_second(&self) -> Sample {
        self.sample(|it| it.bytes as f64 / 1e9 / it.seconds)
    }

    pub fn cpu_per_gb(&self) -> Sample {
        self.sample(|it| it.cpu_seconds * 1e9 / it.bytes as f64)
    }

    pub fn queries(&self) -> Sample {
        let each = self.trials.iter().map(|it| &it.measured.query_seconds);
        Sample::new(each.flatten().copied())
    }

    /// The trial of median length, which stands for all in counts and attribution.
    pub fn typical(&self) -> &Record {
        let median = self.seconds().percentile(50);
        let found = self.trials.iter().find(|it| it.measured.seconds == median);
        found.unwrap_or(&self.trials[0])
    }

    pub fn fallbacks(&self) -> BTreeSet<&String> {
        let each = self.trials.iter().map(|it| &it.measured.fallbacks);
        each.flatten().collect()
    }

    pub fn beats(&self, other: &Self) -> bool {
        self.seconds().beats(&other.seconds())
    }

    /// How many times as fast as `other`.
    pub fn speedup(&self, other: &Self) -> f64 {
        other.seconds().median() / self.seconds().median()
    }
}

impl Contest {
    pub fn baseline(&self) -> &Entry {
        let mmap = self.entries.iter().find(|it| it.method == Method::Mmap);
        mmap.unwrap_or(&self.entries[0])
    }

    /// The fastest by median, then those that it does not beat beyond the noise.
    pub fn leaders(&self) -> Vec<&Entry> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by(|a, b| a.seconds().median().total_cmp(&b.seconds().median()));
        let fastest = entries[0];
        entries.retain(|entry| !fastest.beats(entry));
        entries
    }

    pub fn winner(&self) -> Option<&Entry> {
        match self.leaders()[..] {
            [only] if self.entries.len() > 1 && self.without_pressure.is_none() => Some(only),
            _ => None,
        }
    }
}
