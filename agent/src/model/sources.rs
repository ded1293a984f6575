//! Where figures come from on this host, and the state of the probes.

use std::collections::BTreeMap;

use crate::ledger::cause::keys;

keys! {
    /// A figure that not every host can give, by its JSON key.
    Figure {
        FileFaults = "faults.file",
        /// Without it, all but the file faults are unknown.
        AnonFaults = "faults.anon",
        /// Faults and time waited, file by file.
        FaultsByFile = "files.major_faults",
        Inserts = "page_cache.inserted_bytes",
        Evictions = "page_cache.evicted_bytes",
        Refaults = "page_cache.refault_bytes",
        BlockBytes = "block_io.read_bytes",
        /// Also the counts of requests.
        BlockLatency = "block_io.latency",
        CpuSplit = "on_cpu_in",
        FaultFunctions = "functions.handle_mm_fault",
        InsertFunction = "functions.page_cache_insert",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Tracepoints,
    FunctionProbes,
    Sampling,
    /// Not measured, and why.
    Missing(String),
}

impl Source {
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
pub struct Sources(pub BTreeMap<Figure, Source>);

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
            Source::Missing(reason) => Some(reason),
            _ => None,
        }
    }

    pub fn is_sampled(&self, figure: Figure) -> bool {
        self.0.get(&figure) == Some(&Source::Sampling)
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
