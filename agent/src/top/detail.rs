//! The page for one process: its findings, waits, call sites and files.

use pagestall_model::Cause;
use pagestall_model::units::{self, bytes, nanos};
use pagestall_view::summary::{Shares, Summary, Weight};
use pagestall_view::text::page::fit;
use ratatui::style::Stylize;
use ratatui::text::Line;

const MOST_ROWS: usize = 12;

/// Wraps `text` to `width`, indented after `lead`. An empty text gives no lines.
pub fn wrapped(lead: &str, text: &str, width: usize) -> Vec<Line<'static>> {
    let indent = " ".repeat(lead.chars().count());
    let options = textwrap::Options::new(width.max(indent.len() + 1))
        .initial_indent(lead)
        .subsequent_indent(&indent);
    let lines = textwrap::wrap(
        text,
        options.word_splitter(textwrap::WordSplitter::NoHyphenation),
    );
    Vec::from_iter(
        lines
            .into_iter()
            .filter(|_| !text.is_empty())
            .map(|it| Line::raw(it.into_owned())),
    )
}

pub fn lines(summary: &Summary, width: usize) -> Vec<Line<'static>> {
    if summary.process_count() == 0 {
        return wrapped(
            "",
            "There is no record of that process at this time.",
            width,
        );
    }
    let (all, active) = (&summary.all, &summary.all.threads.active_ns);
    let cgroup = all.cgroup.as_ref().map(|it| format!(" in {it}"));
    let mut lines = vec![Line::raw(format!("{}{}", all.who, cgroup.unwrap_or_default())).bold()];
    if summary.findings.is_empty() {
        lines.extend(wrapped("", &summary.verdict, width));
    }
    let causes = Shares::of(Cause::ALL.map(|it| (it.key(), active[it])), active.total());
    lines.extend(wrapped(
        "Time: ",
        &format!(
            "{} active: {}",
            nanos(active.total()),
            causes.list(Cause::COUNT)
        ),
        width,
    ));

    let mut section = |title: String, rows: Vec<Line<'static>>| {
        if !rows.is_empty() {
            lines.extend([Line::raw(title).underlined()].into_iter().chain(rows));
        }
    };
    let name = width.saturating_sub(31);
    let row = |file: &str, cells: [&str; 3]| {
        format!(
            "{}{:>9}{:>11}{:>11}",
            fit(file, name),
            cells[0],
            cells[1],
            cells[2]
        )
    };
    let files = all.files.iter().take(MOST_ROWS / 2).map(|file| {
        let cells = [
            file.wait_ns.show(nanos),
            file.cache.inserted_bytes.show(bytes),
            file.cache.refault_bytes.show(bytes),
        ];
        Line::raw(row(&file.name(), cells.each_ref().map(String::as_str)))
    });
    section(
        row("Files", ["waited", "inserted", "refaulted"]),
        files.collect(),
    );
    let timed = |label: &str, ns, words: String| {
        wrapped(&format!("{label:<12}{:>8}  ", nanos(ns)), &words, width)
    };
    let waits = summary.stalls().take(MOST_ROWS).flat_map(|it| {
        let words = it
            .words(Some(all.who.pid))
            .into_iter()
            .chain([format!("×{}", units::count(it.count as f64))]);
        timed(it.what.key(), it.ns, Vec::from_iter(words).join(", "))
    });
    section("Waited for".to_owned(), waits.collect());
    let sites = summary
        .sites
        .iter()
        .take(MOST_ROWS / 3)
        .flat_map(|it| timed(it.label(), it.ns, it.function.to_string()));
    section("Where".to_owned(), sites.collect());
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
            title,
            words
                .into_iter()
                .flat_map(|(lead, text)| wrapped(lead, text, width))
                .collect(),
        );
    }
    for caveat in summary
        .caveats()
        .iter()
        .filter(|it| it.weight > Weight::Minor)
    {
        lines.extend(wrapped(
            &format!("{}: ", caveat.heading),
            &caveat.text,
            width,
        ));
    }
    lines
}
