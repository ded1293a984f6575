//! Where figures come from on this host, and the state of the probes.

use std::collections::BTreeMap;

use super::Figure;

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

#[derive(Clone, Debug, Default)]
pub struct Sources(pub BTreeMap<Figure, Origin>);

impl Sources {
    pub fn has(&self, figure: Figure) -> bool {
        self.0
            .get(&figure)
            .is_some_and(|source| source.key().is_some())
    }

    /// `value`, if `figure` was measured.
    pub fn known<T>(&self, figure: Figure, value: T) -> Option<T> {
        self.has(figure).then_some(value)
    }

    pub fn why_missing(&self, figure: Figure) -> Option<&str> {
        match self.0.get(&figure)? {
            Origin::Missing(reason) => Some(reason),
            _ => None,
        }
    }

    pub fn is_sampled(&self, figure: Figure) -> bool {
        self.0.get(&figure) == Some(&Origin::Sampling)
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
}

/// How full a kernel table was at the last snapshot.
#[derive(Clone, Debug)]
pub struct Table {
    pub name: &'static str,
    pub entries: u64,
    pub capacity: u64,
}
