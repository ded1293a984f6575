//! The measurements of a run, and how they decide which entry wins.

use std::collections::BTreeSet;

use pagestall_reader::{Advice, Method};

use super::like::{Choice, Like};
use super::mode::IoMode;
use super::protocol::Measured;
use super::settings::Stage;
use super::stats::Sample;
use super::watch::Watched;

pub struct Results {
    pub setup: Setup,
    pub comparisons: Vec<Comparison>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
    pub like: Option<Like>,
    /// Why there is no attribution, if so.
    pub unwatched: Option<String>,
}

pub struct Setup {
    pub files: usize,
    pub generated: bool,
    pub file_bytes: u64,
    /// The bytes that one pass reads.
    pub wanted_bytes: u64,
    /// `None` means all columns.
    pub columns: Option<Vec<String>>,
    pub threads: usize,
    pub workers: usize,
}

pub struct Skipped {
    pub stage: Stage,
    /// `None` if the whole stage was skipped.
    pub reader: Option<IoMode>,
    pub choice: Option<Choice>,
    pub reason: String,
}

/// The results of one stage. It has at least one entry.
pub struct Comparison {
    pub stage: Stage,
    pub memory: Option<Memory>,
    /// The bytes wanted, if they fit under the limit and no reader reached it. The stage then says
    /// nothing about memory pressure.
    pub without_pressure: Option<u64>,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub struct Memory {
    pub limit: u64,
    pub room_per_thread: u64,
}

/// One reader, writer or choice in one stage. In a finished stage it has at least one trial.
pub struct Entry {
    pub mode: IoMode,
    pub advice: Advice,
    pub choice: Option<Choice>,
    pub limit: Option<u64>,
    pub window: usize,
    /// The bytes per second that each advice reached in its pilot, or `None` if that did not
    /// finish.
    pub pilots: Vec<(Advice, Option<f64>)>,
    pub trials: Vec<TrialResult>,
}

pub struct TrialResult {
    pub measured: Measured,
    /// The share of the wanted bytes that was cached at the start.
    pub cached: Option<f64>,
    pub watched: Option<Watched>,
}

impl Entry {
    pub fn new(mode: IoMode, limit: Option<u64>, window: usize) -> Self {
        Self {
            mode,
            advice: Advice::Normal,
            choice: None,
            limit,
            window,
            pilots: Vec::new(),
            trials: Vec::new(),
        }
    }

    pub fn skipped(&self, stage: Stage, reason: String) -> Skipped {
        Skipped {
            stage,
            reader: Some(self.mode),
            choice: self.choice.clone(),
            reason,
        }
    }

    pub fn name(&self) -> &str {
        (self.choice.as_ref()).map_or(self.mode.name(), |it| &it.label)
    }

    /// Entries are ranked by this, since trials that end after a fixed time do unequal work.
    pub fn seconds_per_byte(&self) -> Sample {
        self.sample(seconds_per_byte)
    }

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
        self.sample(|it| it.cpu_seconds * 1e9 / it.bytes.max(1) as f64)
    }

    /// The query latencies of all trials. `None` for trials that end after a fixed time.
    pub fn queries(&self) -> Option<Sample> {
        let each = self.trials.iter().map(|it| &it.measured.query_seconds);
        let all = Vec::from_iter(each.flatten().copied());
        (!all.is_empty()).then(|| Sample::new(all))
    }

    /// The trial of median speed, whose counts and attribution the report shows.
    pub fn typical(&self) -> &TrialResult {
        let median = self.seconds_per_byte().percentile(50);
        let found = self
            .trials
            .iter()
            .find(|it| seconds_per_byte(&it.measured) == median);
        found.unwrap_or(&self.trials[0])
    }

    pub fn fallbacks(&self) -> BTreeSet<&String> {
        let each = self.trials.iter().map(|it| &it.measured.fallbacks);
        each.flatten().collect()
    }

    pub fn beats(&self, other: &Self) -> bool {
        self.seconds_per_byte().beats(&other.seconds_per_byte())
    }

    /// How many times as fast as `other`.
    pub fn speedup(&self, other: &Self) -> f64 {
        other.seconds_per_byte().median() / self.seconds_per_byte().median()
    }
}

fn seconds_per_byte(measured: &Measured) -> f64 {
    measured.seconds / measured.bytes.max(1) as f64
}

impl Comparison {
    pub fn baseline(&self) -> &Entry {
        let mmap = self.entries.iter().find(|it| it.mode.is(Method::Mmap));
        (mmap.filter(|_| self.stage != Stage::Choices)).unwrap_or(&self.entries[0])
    }

    /// The fastest entry by median, followed by those that it does not beat beyond the noise.
    pub fn leaders(&self) -> Vec<&Entry> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by(|a, b| {
            a.seconds_per_byte()
                .median()
                .total_cmp(&b.seconds_per_byte().median())
        });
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
