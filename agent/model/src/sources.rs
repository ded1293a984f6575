//! Where figures come from on this host, and the state of the probes.

use std::collections::{BTreeMap, BTreeSet};

use super::{Counter, Figure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Tracepoints,
    FunctionProbes,
    Sampling,
    /// Not measured, and why.
    Missing(String),
}

impl Origin {
    /// `None` when it is missing.
    pub fn key(&self) -> Option<&'static str> {
        match self {
            Self::Tracepoints => Some("tracepoints"),
            Self::FunctionProbes => Some("function_probes"),
            Self::Sampling => Some("sampling"),
            Self::Missing(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sources {
    pub origins: BTreeMap<Figure, Origin>,
    /// The counters of the release that measured. One that was added later is unknown, not zero.
    pub counters: BTreeSet<Counter>,
    /// Figures that are partly estimated, because the daemon's governor duty-cycled their hooks.
    pub governed: BTreeSet<Figure>,
}

impl Sources {
    pub const TOO_NEW: &str = "the release that took the measurements did not support it";

    /// The sources of a measurement by this release.
    pub fn new(origins: impl Into<BTreeMap<Figure, Origin>>) -> Self {
        Self {
            origins: origins.into(),
            counters: Counter::ALL.into(),
            governed: BTreeSet::new(),
        }
    }

    pub fn has(&self, figure: Figure) -> bool {
        self.why_missing(figure).is_none()
    }

    /// `value`, if `figure` was measured.
    pub fn known<T>(&self, figure: Figure, value: T) -> Option<T> {
        self.has(figure).then_some(value)
    }

    pub fn why_missing(&self, figure: Figure) -> Option<&str> {
        match self.origins.get(&figure) {
            Some(Origin::Missing(reason)) => Some(reason),
            Some(_) => None,
            None => Some(Self::TOO_NEW),
        }
    }

    pub fn is_sampled(&self, figure: Figure) -> bool {
        self.origins.get(&figure) == Some(&Origin::Sampling)
    }

    pub fn is_estimate(&self, figure: Figure) -> bool {
        // The kernel says only which file lost pages, and not whose they were.
        figure == Figure::Evictions || self.is_sampled(figure) || self.governed.contains(&figure)
    }

    pub fn absorb(&mut self, later: &Self) {
        let mut earlier = std::mem::replace(self, later.clone());
        self.governed.append(&mut earlier.governed);
    }
}

#[derive(Clone, Debug)]
pub struct Hook {
    /// The kernel program's name.
    pub name: &'static str,
    /// The tracepoint, function or event that it attaches to.
    pub point: &'static str,
    pub function_probe: bool,
    /// Why it is off; `None` when it is attached.
    pub off: Option<String>,
    /// The share of its events that it sees: its duty cycle or sampling rate.
    pub duty: f64,
}

/// How full a kernel table was at the last snapshot.
#[derive(Clone, Debug)]
pub struct Table {
    pub name: &'static str,
    pub entries: u64,
    pub capacity: u64,
}
