//! What a run is asked to do, and the stages that it is divided into.

use std::path::PathBuf;

use pagestall_diagnose::Shape;
use pagestall_model::units;
use pagestall_reader::Method;

use crate::trial::scan::Content;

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
    pub(super) fn name(self) -> &'static str {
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
    /// What the report should say of `files`.
    pub notes: Vec<String>,
    pub directory: PathBuf,
    pub size: Option<u64>,
    pub content: Option<Content>,
    pub readers: Vec<Method>,
    pub scenarios: Vec<Scenario>,
    pub threads: usize,
    pub workers: usize,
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
    pub(super) fn evicts(&self) -> bool {
        self.scenarios
            .iter()
            .any(|it| matches!(it, Scenario::Cold | Scenario::Pressure))
    }

    pub(super) fn stages(&self) -> Vec<Stage> {
        let limits = &self.memory_limits;
        let stages = |scenario: &Scenario| match scenario {
            Scenario::Pressure if limits.len() > 1 => {
                limits.iter().copied().map(Stage::Sweep).collect()
            }
            _ => vec![Stage::Scenario(*scenario)],
        };
        match self.like {
            Some(_) => vec![Stage::Choices],
            None => self.scenarios.iter().flat_map(stages).collect(),
        }
    }
}

/// One stage of a run, in which several entries are compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Scenario(Scenario),
    /// Pressure under one of several limits.
    Sweep(u64),
    /// The choices of `--like`.
    Choices,
}

impl Stage {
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
