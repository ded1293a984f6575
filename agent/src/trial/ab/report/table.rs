//! One scenario's figures side by side: a row for each figure, a column for each reader.

use pagestall_model::{Cause, CpuIn, Direction, FaultKind, Figure, Usage, units};
use serde::Serialize;

use super::super::results::{Comparison, Entry};
use super::super::settings::{Scenario, Stage};
use super::super::stats::Sample;
use super::super::watch::Watched;

#[derive(Serialize)]
pub struct Row {
    pub label: String,
    /// The indentation. A row breaks down the nearest row above it that has a lower depth.
    pub depth: usize,
    pub cells: Vec<String>,
}

struct Table<'a> {
    entries: &'a [Entry],
    rows: Vec<Row>,
}

pub fn heads(comparison: &Comparison) -> Vec<&str> {
    comparison.entries.iter().map(Entry::name).collect()
}

pub fn rows(comparison: &Comparison) -> Vec<Row> {
    let mut table = Table {
        entries: &comparison.entries,
        rows: Vec::new(),
    };
    if comparison.stage == Stage::Choices {
        table.add("memory limit here", 0, |entry| {
            Some(entry.limit.map_or("none".into(), units::bytes))
        });
        table.add("threads", 0, |entry| {
            Some(entry.choice.as_ref()?.threads.to_string())
        });
    }
    if comparison.entries.iter().any(|it| !it.pilots.is_empty()) {
        table.add("advice", 0, |entry| {
            let advice = (!entry.pilots.is_empty()).then(|| entry.advice.name());
            Some(advice.unwrap_or("").into())
        });
    }
    table.spread("GB/s", Entry::gb_per_second);
    table.spread("CPU seconds per GB", Entry::cpu_per_gb);
    let writes = comparison.stage.scenario() == Scenario::Write;
    for percent in [50, 95, 99]
        .into_iter()
        .filter(|_| comparison.stage != Stage::Choices && !writes)
    {
        table.add(&format!("query p{percent}"), 0, |entry| {
            Some(units::seconds(entry.queries()?.percentile(percent)))
        });
    }
    if writes {
        table.add("written to storage", 0, |entry| {
            let measured = &entry.typical().measured;
            Some(format!(
                "{:.2}x needed",
                units::share(measured.written_bytes?, measured.bytes)
            ))
        });
    } else {
        table.add("read from storage", 0, from_storage);
    }
    if comparison
        .entries
        .iter()
        .any(|it| it.typical().measured.cache.is_some())
    {
        table.add("own cache", 0, |entry| {
            let cache = entry.typical().measured.cache;
            Some(cache.map_or(String::new(), |it| units::bytes(it.quota_bytes)))
        });
        table.add("hits", 1, |entry| {
            let share = entry
                .typical()
                .measured
                .cache
                .map(|it| units::share(it.hits, it.hits + it.misses));
            Some(share.map_or(String::new(), |share| format!("{:.0}%", 100.0 * share)))
        });
    }
    let count = |count: u64| units::count(count as f64);
    table.add("major faults", 0, |it| {
        Some(count(it.typical().measured.major_faults))
    });
    table.add("minor faults", 0, |it| {
        Some(count(it.typical().measured.minor_faults))
    });
    if watched(&comparison.entries).next().is_some() {
        table.probed("anonymous faults", Figure::AnonFaults, |it| {
            count(it.faults[FaultKind::Anon])
        });
        table.probed("page cache inserts", Figure::Inserts, |it| {
            units::bytes(it.inserted_bytes)
        });
        table.budget();
    }
    table.rows
}

pub fn from_storage(entry: &Entry) -> Option<String> {
    let record = entry.typical();
    let from_probes = record.watched.as_ref().and_then(|it| {
        let bytes = it.process.usage.block_bytes[Direction::Read];
        it.window.sources.known(Figure::BlockBytes, bytes)
    });
    let read = record.measured.storage_bytes.or(from_probes)?;
    Some(format!(
        "{:.2}x needed",
        units::share(read, record.measured.bytes)
    ))
}

fn watched(entries: &[Entry]) -> impl Iterator<Item = &Watched> {
    (entries.iter()).filter_map(|entry| entry.typical().watched.as_ref())
}

/// The causes that take at least 1% of some reader's active time.
pub fn causes(entries: &[Entry]) -> Vec<Cause> {
    let matters = |cause: &Cause| {
        let mut usages = watched(entries).map(|it| &it.process.usage);
        usages.any(|usage| usage.active_in(*cause) * 100 > usage.active_ns())
    };
    let others = Cause::ALL.into_iter().filter(|it| *it != Cause::OnCpu);
    [Cause::OnCpu]
        .into_iter()
        .chain(others.filter(matters))
        .collect()
}

impl Table<'_> {
    fn add(&mut self, label: &str, depth: usize, cell: impl Fn(&Entry) -> Option<String>) {
        let cells = self.entries.iter().map(cell);
        self.rows.push(Row {
            label: label.into(),
            depth,
            cells: cells.map(|cell| cell.unwrap_or("n/a".into())).collect(),
        });
    }

    fn spread(&mut self, label: &str, sample: fn(&Entry) -> Sample) {
        self.add(label, 0, |entry| Some(figure(sample(entry).median())));
        self.add("range", 1, |entry| {
            let sample = sample(entry);
            Some(format!("{}-{}", figure(sample.min()), figure(sample.max())))
        });
    }

    fn probed(&mut self, label: &str, needs: Figure, cell: impl Fn(&Usage) -> String) {
        self.add(label, 0, |entry| {
            let watched = entry.typical().watched.as_ref()?;
            (watched.window.sources).known(needs, cell(&watched.process.usage))
        });
    }

    fn time(&mut self, label: &str, depth: usize, ns: impl Fn(&Watched) -> Option<u64>) {
        self.add(label, depth, |entry| {
            ns(entry.typical().watched.as_ref()?).map(units::nanos)
        });
    }

    fn budget(&mut self) {
        self.time("active time", 0, |it| Some(it.process.usage.active_ns()));
        for cause in causes(self.entries) {
            self.time(cause.key(), 1, |it| Some(it.process.usage.active_in(cause)));
            for part in CpuIn::ALL.into_iter().filter(|_| cause == Cause::OnCpu) {
                let ns = |it: &Watched| {
                    let split = it.process.usage.cpu_split()?;
                    it.window.sources.known(Figure::CpuSplit, split[part])
                };
                if watched(self.entries).any(|it| ns(it).is_some_and(|ns| ns > 0)) {
                    self.time(part.key(), 2, ns);
                }
            }
        }
    }
}

pub fn figure(value: f64) -> String {
    let decimals = match value {
        10.0.. => 1,
        0.1.. => 2,
        0.01.. => 3,
        _ => 4,
    };
    format!("{value:.decimals$}")
}
