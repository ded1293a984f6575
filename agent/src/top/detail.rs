//! The page for one process: its tree, findings, call sites and files.

use pagestall_model::units::{self, bytes, nanos};
use pagestall_view::summary::{Summary, Weight, not_measured};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::lines::Wrapper;
use super::tree;

const MOST_ROWS: usize = 12;

pub fn lines(
    summary: &Summary,
    [width, height]: [usize; 2],
    has_colour: bool,
) -> Vec<Line<'static>> {
    let wrapper = Wrapper::new(summary, width);
    let wrapped = |lead: &str, text: &str| wrapper.wrapped(lead, text);
    if summary.process_count() == 0 {
        return wrapped("", "There is no record of that process at this time.");
    }
    let all = &summary.all;
    let cgroup = match &all.who.pod {
        Some(pod) => pod
            .container
            .as_ref()
            .map(|it| format!(", container {it},")),
        None => all.cgroup.as_ref().map(|it| format!(" in {it}")),
    };
    let host = summary.about.map(|it| format!(" on {}", it.host_name));
    let title = format!(
        "{}{}{}",
        all.who,
        cgroup.unwrap_or_default(),
        host.unwrap_or_default()
    );
    let mut lines = Vec::from_iter(wrapped("", &title).into_iter().map(Line::bold));
    if summary.findings.is_empty() {
        lines.extend(wrapped("", &summary.verdict));
    }
    lines.extend(wrapped("Time: ", &summary.tree.words()));
    lines.extend(
        tree::Layout {
            wrapper: &wrapper,
            width,
            has_colour,
        }
        .whole(summary, height / 3),
    );

    let mut section =
        |title: Vec<Line<'static>>, rows: Vec<Line<'static>>, why_none: Option<&str>| {
            let rows = match why_none {
                Some(why) if rows.is_empty() => wrapped("", &not_measured(why)),
                _ => rows,
            };
            if !rows.is_empty() {
                lines.extend(title.into_iter().map(Line::underlined).chain(rows));
            }
        };
    let row = |name: &str, [waited, inserted, refaulted]: [&str; 3]| {
        wrapper.row(name, &format!("{waited:>9}{inserted:>11}{refaulted:>11}"))
    };
    let files = all
        .files
        .list()
        .iter()
        .take(MOST_ROWS / 2)
        .flat_map(|file| {
            let cells = [
                file.wait_ns.show(nanos),
                file.cache.inserted_bytes.show(bytes),
                file.cache.refault_bytes.show(bytes),
            ];
            row(
                &(file.name() + &file.tag_words()),
                cells.each_ref().map(String::as_str),
            )
        });
    section(
        row("Files", ["waited", "inserted", "refaulted"]),
        files.collect(),
        summary.why_no_files(),
    );
    let timed = |label: &str, ns, words: String| {
        let time = format!("~{}", nanos(ns));
        // The lead is shown only beside some text.
        wrapped(&format!("{label:<12}{time:>8}  "), &(words + " "))
    };
    section(
        wrapped("", "Waits"),
        Vec::new(),
        all.waited_for.why_missing(),
    );
    let sites = summary.sites.list().iter().take(MOST_ROWS / 3);
    let sites = sites.flat_map(|it| timed(it.label(), it.ns, it.function.to_string()));
    section(
        wrapped("", "Where"),
        sites.collect(),
        summary.sites.why_missing(),
    );
    for found in &summary.findings {
        let finding = &found.finding;
        let words = [
            ("", &finding.summary),
            ("", &finding.evidence),
            ("Try: ", &finding.advice),
        ];
        let title = format!(
            "{}, {} lost",
            finding.title(),
            units::seconds(finding.seconds_lost)
        );
        section(
            wrapped("", &title),
            words
                .into_iter()
                .flat_map(|(lead, text)| wrapped(lead, text))
                .collect(),
            None,
        );
    }
    for caveat in summary
        .caveats()
        .iter()
        .filter(|it| it.weight > Weight::Minor)
    {
        lines.extend(wrapped(&format!("{}: ", caveat.heading), &caveat.text));
    }
    lines
}
