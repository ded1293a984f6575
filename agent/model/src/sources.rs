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
    /// Figures that are usually counted, but of which a part had to be inferred.
    pub inferred: BTreeSet<Figure>,
}

impl Sources {
    pub const TOO_NEW: &str = "the release that took the measurements did not support it";

    /// The sources of a measurement by this release.
    pub fn new(origins: impl Into<BTreeMap<Figure, Origin>>) -> Self {
        Self {
            origins: origins.into(),
            counters: Counter::ALL.into(),
            ..Self::default()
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
        figure == Figure::Evictions
            || self.is_sampled(figure)
            || self.governed.contains(&figure)
            || self.inferred.contains(&figure)
    }

    /// Adds the sources of a later window. A figure that either lacks is unknown for the two together,
    /// as when the daemon was restarted with another hook turned off.
    pub fn absorb(&mut self, later: &Self) {
        let mut earlier = std::mem::replace(self, later.clone());
        self.governed.append(&mut earlier.governed);
        self.inferred.append(&mut earlier.inferred);
        // A sum that has no window yet has no origins.
        if earlier.origins.is_empty()
            || earlier.origins == self.origins && earlier.counters == self.counters
        {
            return;
        }
        self.counters.retain(|it| earlier.counters.contains(it));
        self.origins
            .retain(|it, _| earlier.origins.contains_key(it));
        let missing = earlier
            .origins
            .into_iter()
            .filter(|it| matches!(it.1, Origin::Missing(_)));
        self.origins.extend(missing);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_that_part_of_a_period_lacks_is_unknown_for_all_of_it() {
        let all = Sources::new(Figure::ALL.map(|it| (it, Origin::Tracepoints)));
        let mut some = all.clone();
        some.origins
            .insert(Figure::Inserts, Origin::Missing("off".to_owned()));
        for order in [[&all, &some], [&some, &all]] {
            let mut sum = Sources::default();
            order.into_iter().for_each(|it| sum.absorb(it));
            assert_eq!(sum, some);
        }
    }
}
