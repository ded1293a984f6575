//! The files, thread names and processes that matter most.

use super::facts::estimate;
use super::page::{Page, WIDTH, fit, shares};
use crate::model::{Attribution, Cause, Figure, FileId, Process, Usage, Window};
use crate::units::{self, bytes, nanos};

fn heading(title: &str, shown: usize, all: usize) -> String {
    if shown < all {
        format!("{title} ({shown} of {all})")
    } else {
        title.to_owned()
    }
}

pub fn files(page: &mut Page, window: &Window, all: &Process, rows: usize) {
    const NAME: usize = 54;
    let mut files = all.ranked_files();
    files.retain(|(_, file)| {
        file.counts.inserted_bytes + file.counts.evicted_bytes + file.counts.wait_ns > 0
            || file.counts.faults >= 1000
    });
    if files.is_empty() {
        return;
    }
    let row = |name: &str, cells: [&str; 5]| {
        let [faults, waited, inserted, evicted, again] = cells;
        format!(
            "{}{faults:>7}{waited:>8}{inserted:>10}{evicted:>10}{again:>11}",
            fit(name, NAME)
        )
    };
    page.gap();
    page.line(&row(
        &heading("Files", rows, files.len()),
        ["faults", "waited", "inserted", "evicted", "read again"],
    ));
    let or_na = |figure, text: String| {
        window
            .sources
            .known(figure, text)
            .unwrap_or("n/a".to_owned())
    };
    for (id, file) in files.iter().take(rows) {
        let counts = &file.counts;
        let cells = [
            or_na(Figure::FaultsByFile, units::count(counts.faults as f64)),
            or_na(Figure::FaultsByFile, nanos(counts.wait_ns)),
            or_na(Figure::Inserts, bytes(counts.inserted_bytes)),
            or_na(Figure::Evictions, estimate(counts.evicted_bytes, true)),
            or_na(
                Figure::Refaults,
                estimate(
                    counts.refault_bytes,
                    window.sources.is_sampled(Figure::Refaults),
                ),
            ),
        ];
        let name = format!("  {}", fit(&file_name(window, *id), NAME - 2));
        page.line(&row(&name, cells.each_ref().map(String::as_str)));
    }
}

fn file_name(window: &Window, id: FileId) -> String {
    let file = window.files.get(&id).cloned().unwrap_or_default();
    let (major, minor) = id.major_minor();
    let name = match file.path {
        _ if file.block_device => "a block device's own cache (metadata)".to_owned(),
        Some(path) => path.to_string(),
        None => format!("inode {} on {major}:{minor}", id.inode),
    };
    format!(
        "{name}{}{}",
        if file.deleted { " (deleted)" } else { "" },
        if file.code { " (code)" } else { "" }
    )
}

pub fn threads(page: &mut Page, all: &Process, rows: usize) {
    let mut groups: Vec<_> = all.by_thread_name.iter().collect();
    groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.usage.active_ns()));
    let lines = groups.iter().map(|(name, group)| {
        (
            name.to_string(),
            format!("×{}", group.threads),
            &group.usage,
        )
    });
    budgets(
        page,
        &heading("Threads", rows, groups.len()),
        "count",
        lines.take(rows),
    );
}

pub fn processes(page: &mut Page, report: &Attribution, rows: usize) {
    let ranked = report.ranked();
    let lines = ranked.iter().map(|(_, process)| {
        let job = process
            .job
            .map(|job| format!(" [{job}]"))
            .unwrap_or_default();
        (
            format!("{}{job}", process.name),
            process.pid.to_string(),
            &process.usage,
        )
    });
    budgets(
        page,
        &heading("Processes", rows, ranked.len()),
        "pid",
        lines.take(rows),
    );
}

fn budgets<'a>(
    page: &mut Page,
    title: &str,
    second: &str,
    rows: impl Iterator<Item = (String, String, &'a Usage)>,
) {
    const NAME: usize = 28;
    let row = |name: &str, second: &str, active: &str, idle: &str| {
        format!("{}{second:>8}{active:>9}{idle:>9}  ", fit(name, NAME))
    };
    page.gap();
    page.line(&(row(title, second, "active", "idle") + "where the active time went"));
    for (name, second, usage) in rows {
        let active = usage.active_ns();
        let lead = row(
            &format!("  {}", fit(&name, NAME - 2)),
            &second,
            &nanos(active),
            &nanos(usage.time_ns.total() - active),
        );
        let causes = |most| {
            shares(
                Cause::ALL.map(|cause| (cause.key(), usage.active_in(cause))),
                active,
                most,
            )
        };
        let fitting = (1..=3)
            .rev()
            .map(causes)
            .find(|text| text.len() <= WIDTH - NAME - 28);
        page.line(&(lead + &fitting.unwrap_or_default()));
    }
}
