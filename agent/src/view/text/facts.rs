//! A line each for switches, faults, the page cache, block I/O and memory.

use super::page::{Page, shares};
use crate::model::{
    Attribution, Counter, Direction, FaultKind, Figure, Histogram, Process, Window,
};
use crate::units::{self, bytes, nanos};

pub fn write(page: &mut Page, report: &Attribution, all: &Process) {
    let (window, usage) = (&report.window, &all.usage);
    let rate = |count: u64| format!("{}/s", units::count(count as f64 / window.seconds()));
    let faults = usage.all_faults();
    let kinds = match shares(
        FaultKind::ALL.map(|kind| (kind.key(), usage.faults[kind])),
        faults,
        3,
    ) {
        _ if !window.sources.has(Figure::FileFaults) => "; kinds n/a".to_owned(),
        kinds if kinds.is_empty() => kinds,
        kinds => format!("; {kinds}"),
    };
    let counted = |count: u64| format!("{} ({})", units::count(count as f64), rate(count));
    page.gap();
    page.item(
        "Faults",
        &format!(
            "{} major, {} minor{kinds}",
            counted(usage.major_faults),
            counted(usage.minor_faults)
        ),
    );
    page.item("Functions", &functions(window, all));
    page.item("Page cache", &page_cache(window, all));
    page.item("Evicted by", &evictors(report, all));
    page.item("Block I/O", &block_io(window, all));
    page.item("Memory", &memory(report, all));
    let (voluntary, involuntary) = (
        rate(usage.voluntary_switches),
        rate(usage.involuntary_switches),
    );
    page.item(
        "Switches",
        &format!("{voluntary} voluntary, {involuntary} involuntary"),
    );
}

fn throughput(window: &Window, total: u64) -> String {
    match total {
        0 => bytes(0),
        _ => format!(
            "{} ({}/s)",
            bytes(total),
            bytes((total as f64 / window.seconds()) as u64)
        ),
    }
}

fn latency(histogram: &Histogram) -> Option<String> {
    let (mean, p99) = (histogram.mean_seconds()?, histogram.quantile_seconds(0.99)?);
    Some(format!(
        "mean {}, p99 under {}",
        units::seconds(mean),
        units::seconds(p99)
    ))
}

fn functions(window: &Window, all: &Process) -> String {
    let times = &all.usage.functions;
    let timed = |name, histogram: &Histogram| {
        Some(format!(
            "{name} {} ({})",
            nanos(histogram.sum_ns),
            latency(histogram)?
        ))
    };
    let inserts = format!(
        "inserts {} ({} lost races)",
        nanos(times.insert_ns),
        times.insert_races
    );
    let parts = [
        timed("handle_mm_fault", &times.handle_mm_fault),
        timed("filemap_fault", &times.filemap_fault),
        window
            .sources
            .known(Figure::InsertFunction, inserts)
            .filter(|_| times.inserts > 0),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn page_cache(window: &Window, all: &Process) -> String {
    let (usage, sources) = (&all.usage, &window.sources);
    let or_na = |figure, text: String| sources.known(figure, text).unwrap_or("n/a".to_owned());
    let size = |order: u32| window.host.page_bytes << order;
    let folios = (0..)
        .zip(usage.folios.0)
        .map(|(order, count)| (count * size(order), size(order)));
    let mostly = folios.max().filter(|(total, _)| *total > 0);
    format!(
        "inserted {}{}; evicted {}; read again {}",
        or_na(Figure::Inserts, throughput(window, usage.inserted_bytes)),
        mostly
            .map(|(_, size)| format!(", most as {} folios", bytes(size)))
            .unwrap_or_default(),
        or_na(Figure::Evictions, estimate(usage.evicted_bytes, true)),
        or_na(
            Figure::Refaults,
            estimate(
                usage[Counter::RefaultBytes],
                sources.is_sampled(Figure::Refaults)
            )
        ),
    )
}

pub fn estimate(total: u64, estimated: bool) -> String {
    format!(
        "{}{}",
        if estimated && total > 0 { "~" } else { "" },
        bytes(total)
    )
}

fn evictors(report: &Attribution, all: &Process) -> String {
    let ranked = report.window.ranked(&all.evicted_by);
    if ranked.is_empty() {
        return String::new();
    }
    let named = ranked.iter().map(|(process, bytes)| match process {
        Some(process) => (format!("{} ({})", process.name, process.pid), *bytes),
        None => ("unseen processes".to_owned(), *bytes),
    });
    let blamed = report
        .findings
        .iter()
        .any(|finding| finding.culprit.is_some());
    let alone = matches!(ranked[..], [(Some(process), _)] if process.target);
    let judgement = match (blamed, alone) {
        (true, _) => "",
        (_, true) => "its own demand, no culprit: ",
        _ => "no culprit: ",
    };
    format!("{judgement}{}", shares(named, all.usage.evicted_bytes, 4))
}

fn block_io(window: &Window, all: &Process) -> String {
    let usage = &all.usage;
    let moved = |direction| throughput(window, usage.block_bytes[direction]);
    let mut text = match window.sources.has(Figure::BlockBytes) {
        true => format!(
            "read {}, wrote {}",
            moved(Direction::Read),
            moved(Direction::Write)
        ),
        false => "bytes n/a".to_owned(),
    };
    if let Some(latency) = latency(&usage.block_latency) {
        text += &format!(
            "; requests {}, {latency}",
            units::count(usage.block_requests.total() as f64)
        );
    }
    if window.writeback_bytes() >= 1 << 20 {
        text += &format!(
            "; writeback on the host {}",
            bytes(window.writeback_bytes())
        );
    }
    text
}

fn memory(report: &Attribution, all: &Process) -> String {
    let window = &report.window;
    let targets = window.targets();
    // The tightest spot among the targets' cgroups.
    let groups = targets
        .iter()
        .filter_map(|(_, process)| window.memory_of(process));
    let groups = groups.filter(|group| !report.whole_host || group.limit_bytes.is_none());
    let room = match groups.min_by_key(|group| group.cache_room_bytes) {
        Some(group) => format!(
            "{}, private {}, for cache {} ({} per busy thread)",
            match group.limit_bytes {
                Some(limit) => format!("limit {}", bytes(limit)),
                None => format!("host {}", bytes(window.host.memory_bytes)),
            },
            bytes(group.private_bytes),
            bytes(group.cache_room_bytes),
            bytes((group.cache_room_bytes as f64 / window.busy_threads(group)) as u64)
        ),
        None => format!(
            "private {}, limit n/a (no memory cgroup to read)",
            bytes(all.private_bytes)
        ),
    };
    let mapped = all.mapped_bytes.map_or("n/a".to_owned(), bytes);
    let locks = if window.host.per_vma_locks {
        "yes"
    } else {
        "no"
    };
    format!("{room}; mapped {mapped}; per-VMA locks: {locks}")
}
