//! The waits, call sites, files, thread names and processes that matter most.

use pagestall_model::units::{self, bytes, nanos};
use textwrap::core::display_width;

use super::page::{MARGIN, Page, WIDTH, fit};
use crate::summary::{Account, FileAccount, Measured, Shares, Site, Summary, Threads};

fn heading(title: &str, shown: usize, all: usize) -> String {
    if shown < all {
        format!("{title} ({shown} of {all})")
    } else {
        title.to_owned()
    }
}

fn matters(file: &FileAccount) -> bool {
    let reaches = |figure: Measured<u64>, least| figure.known().is_some_and(|it| *it >= least);
    let costs = [
        file.cache.inserted_bytes,
        file.cache.evicted_bytes,
        file.wait_ns,
    ];
    costs.into_iter().any(|cost| reaches(cost, 1)) || reaches(file.faults, 1000)
}

pub fn files(page: &mut Page, all: &Account, rows: usize) {
    const NAME: usize = 54;
    let files = Vec::from_iter(all.files.iter().filter(|file| matters(file)));
    if files.is_empty() {
        return;
    }
    let row = |name: &str, cells: [&str; 5]| {
        let [faults, waited, inserted, evicted, refaults] = cells;
        format!(
            "{}{faults:>7}{waited:>8}{inserted:>10}{evicted:>10}{refaults:>11}",
            fit(name, NAME)
        )
    };
    page.gap();
    page.line(&row(
        &heading("Files", rows, files.len() + all.dropped_files),
        ["faults", "waited", "inserted", "evicted", "refaults"],
    ));
    for file in files.iter().take(rows) {
        let cells = [
            file.faults.show(|faults| units::count(faults as f64)),
            file.wait_ns.show(nanos),
            file.cache.inserted_bytes.show(bytes),
            file.cache.evicted_bytes.show(bytes),
            file.cache.refault_bytes.show(bytes),
        ];
        let name = file
            .tags()
            .fold(file.name(), |name, tag| format!("{name} ({tag})"));
        let name = format!("  {}", fit(&name, NAME - 2));
        page.line(&row(&name, cells.each_ref().map(String::as_str)));
    }
}

/// Writes a row of four cells and then as many of `parts` as fit. The first part is cut if need be.
fn listed(
    page: &mut Page,
    cells: [&str; 4],
    parts: impl IntoIterator<Item = String>,
    between: &str,
) {
    let [heading, label, time, figure] = cells;
    let lead = format!(
        "{heading:MARGIN$}{label:<14}{:>8}{figure:>7}  ",
        format!("~{time}")
    );
    let (room, mut parts) = (WIDTH - display_width(&lead), parts.into_iter());
    let mut text = fit(&parts.next().unwrap_or_default(), room)
        .trim_end()
        .to_owned();
    for part in parts {
        match format!("{text}{between}{part}") {
            longer if display_width(&longer) <= room => text = longer,
            _ => break,
        }
    }
    page.line(&(lead + &text));
}

pub fn waited_for(page: &mut Page, summary: &Summary, rows: usize) {
    let own = Some(summary.all.who.pid).filter(|_| summary.process_count() == 1);
    for (index, it) in summary.stalls().take(rows).enumerate() {
        let heading = if index == 0 { "Waited for" } else { "" };
        let count = format!("×{}", units::count(it.count as f64));
        let count = if it.count == 0 { "" } else { &count };
        listed(
            page,
            [heading, it.what.key(), &nanos(it.ns), count],
            it.words(own),
            ", ",
        );
    }
}

pub fn sites(page: &mut Page, summary: &Summary, rows: usize) {
    let is_sizeable =
        |it: &&Site| it.ns >= it.whole_ns / 100 && it.ns >= summary.duration_ns / 1000;
    for (index, site) in summary
        .sites
        .iter()
        .filter(is_sizeable)
        .take(rows)
        .enumerate()
    {
        let heading = if index == 0 { "Where" } else { "" };
        let cells = [
            heading,
            site.label(),
            &nanos(site.ns),
            &units::percent(site.ns, site.whole_ns),
        ];
        let names = [&site.function].into_iter().chain(&site.callers);
        listed(page, cells, names.map(ToString::to_string), " ← ");
    }
    let missing = summary
        .stacks
        .as_ref()
        .and_then(|it| it.missing_names.as_ref());
    page.item("Names", missing.map_or("", String::as_str));
}

pub fn threads(page: &mut Page, all: &Account, rows: usize) {
    let title = heading("Threads", rows, all.by_thread_name.len());
    budget_heading(page, &title, "count");
    for (name, threads) in all.by_thread_name.iter().take(rows) {
        budget(
            page,
            &name.to_string(),
            &format!("×{}", threads.count),
            threads,
        );
    }
}

pub fn processes(page: &mut Page, summary: &Summary, rows: usize) {
    let title = heading("Processes", rows, summary.processes().len());
    budget_heading(page, &title, "pid");
    for Account { who, threads, .. } in summary.processes().take(rows) {
        let job = who.job.map(|job| format!(" [{}]", job.key()));
        let name = format!("{}{}", who.name, job.unwrap_or_default());
        let pid = match who.count {
            1 => who.pid.to_string(),
            count => format!("×{count}"),
        };
        budget(page, &name, &pid, &threads);
    }
}

const BUDGET_NAME: usize = 28;

fn budget_row(name: &str, second: &str, active: &str, idle: &str) -> String {
    format!(
        "{}{second:>8}{active:>9}{idle:>9}  ",
        fit(name, BUDGET_NAME)
    )
}

fn budget_heading(page: &mut Page, title: &str, second: &str) {
    page.gap();
    page.line(&(budget_row(title, second, "active", "idle") + "where the active time went"));
}

fn budget(page: &mut Page, name: &str, second: &str, threads: &Threads) {
    let active = threads.active_ns.total();
    let name = format!("  {}", fit(name, BUDGET_NAME - 2));
    let lead = budget_row(&name, second, &nanos(active), &nanos(threads.excluded_ns()));
    let causes = threads
        .active_ns
        .entries()
        .map(|(cause, ns)| (cause.key(), ns));
    let causes = Shares::of(causes, active);
    let mut lists = (1..=3).rev().map(|most| causes.list(most));
    let fitting = lists.find(|text| text.len() <= WIDTH - BUDGET_NAME - 28);
    page.line(&(lead + &fitting.unwrap_or_default()));
}
