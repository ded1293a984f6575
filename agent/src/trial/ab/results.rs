//! The measurements of a run, and how they decide which entry wins.

use std::collections::BTreeSet;

use pagestall_model::units;
use pagestall_reader::{Advice, Method};

use super::Scenario;
use super::like::{Choice, Like};
use super::pod::Measured;
use super::stats::Sample;
use super::watch::Watched;
use crate::trial::scan;

pub struct Results {
    pub setup: Setup,
    pub contests: Vec<Contest>,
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
    pub pods: usize,
}

pub struct Skipped {
    pub part: Part,
    /// `None` if the whole stage was skipped.
    pub reader: Option<Way>,
    pub choice: Option<Choice>,
    pub reason: String,
}

/// One stage of a run, in which several entries are compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Scenario(Scenario),
    /// Pressure under one of several limits.
    Sweep(u64),
    /// The choices of `--like`.
    Choices,
}

impl Part {
    pub fn scenario(self) -> Scenario {
        match self {
            Self::Scenario(scenario) => scenario,
            _ => Scenario::Pressure,
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::Scenario(scenario) => scenario.name().into(),
            Self::Sweep(limit) => units::bytes(limit),
            Self::Choices => "choices".into(),
        }
    }

    /// How many passes over the files a trial makes. A single warm pass would mostly time the
    /// filling of page tables, which an engine that keeps its mappings does only once. In a sweep,
    /// a single pass would not show whether the data fits in memory.
    pub fn passes(self) -> u64 {
        match self {
            Self::Scenario(Scenario::Warm) | Self::Sweep(_) => 3,
            _ => 1,
        }
    }
}

/// The results of one stage. It has at least one entry.
pub struct Contest {
    pub part: Part,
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

/// How an entry reads or writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Read(Method),
    Write { direct: bool },
}

impl Way {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read(method) => method.name(),
            Self::Write { direct: false } => "write-buffered",
            Self::Write { direct: true } => "write-direct",
        }
    }

    pub fn is_direct(self) -> bool {
        match self {
            Self::Read(method) => scan::options().is_direct(method),
            Self::Write { direct } => direct,
        }
    }

    pub fn is(self, method: Method) -> bool {
        self == Self::Read(method)
    }
}

/// One reader, writer or choice in one stage. In a finished stage it has at least one trial.
pub struct Entry {
    pub way: Way,
    pub advice: Advice,
    pub choice: Option<Choice>,
    pub limit: Option<u64>,
    pub window: usize,
    /// The bytes per second that each advice reached in its pilot, or `None` if that did not
    /// finish.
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
    pub fn new(way: Way, limit: Option<u64>, window: usize) -> Self {
        Self {
            way,
            advice: Advice::Normal,
            choice: None,
            limit,
            window,
            pilots: Vec::new(),
            trials: Vec::new(),
        }
    }

    pub fn skipped(&self, part: Part, reason: String) -> Skipped {
        Skipped {
            part,
            reader: Some(self.way),
            choice: self.choice.clone(),
            reason,
        }
    }

    pub fn name(&self) -> &str {
        (self.choice.as_ref()).map_or(self.way.name(), |it| &it.label)
    }

    /// Entries are ranked by this, since trials that end after a fixed time do unequal work.
    pub fn pace(&self) -> Sample {
        self.sample(pace)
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
    pub fn typical(&self) -> &Record {
        let median = self.pace().percentile(50);
        let found = self.trials.iter().find(|it| pace(&it.measured) == median);
        found.unwrap_or(&self.trials[0])
    }

    pub fn fallbacks(&self) -> BTreeSet<&String> {
        let each = self.trials.iter().map(|it| &it.measured.fallbacks);
        each.flatten().collect()
    }

    pub fn beats(&self, other: &Self) -> bool {
        self.pace().beats(&other.pace())
    }

    /// How many times as fast as `other`.
    pub fn speedup(&self, other: &Self) -> f64 {
        other.pace().median() / self.pace().median()
    }
}

fn pace(measured: &Measured) -> f64 {
    measured.seconds / measured.bytes.max(1) as f64
}

impl Contest {
    pub fn baseline(&self) -> &Entry {
        let mmap = self.entries.iter().find(|it| it.way.is(Method::Mmap));
        (mmap.filter(|_| self.part != Part::Choices)).unwrap_or(&self.entries[0])
    }

    /// The fastest entry by median, followed by those that it does not beat beyond the noise.
    pub fn leaders(&self) -> Vec<&Entry> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by(|a, b| a.pace().median().total_cmp(&b.pace().median()));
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
