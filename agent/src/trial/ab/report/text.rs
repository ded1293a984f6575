//! The report as plain text.

use std::fmt::Write;

use pagestall_view::text::page::{Page, bar};

use super::super::like::Like;
use super::super::results::{Contest, Part, Results};
use super::sweep::Sweep;
use super::{like, table};

const READERS_ABREAST: usize = 5;

pub fn text(results: &Results) -> String {
    if let Some(like) = &results.like {
        return choices(results, like);
    }
    let mut text = String::new();
    if let Some(sweep) = Sweep::of(results) {
        _ = writeln!(text, "{}\n\n{}", sweep.verdict(), sweep.text());
    }
    for contest in &results.contests {
        let name = contest.part.name();
        _ = writeln!(text, "{name:9} {}", super::verdict(contest));
    }
    for line in super::not_run(&results.skipped) {
        _ = writeln!(text, "{line}");
    }
    _ = writeln!(text, "\n{}", super::setup(&results.setup));
    for contest in &results.contests {
        scenario(&mut text, contest);
    }
    text + &caveats(results)
}

fn caveats(results: &Results) -> String {
    let lines = super::caveats(results)
        .into_iter()
        .map(|it| format!("  {it}\n"));
    "\nLimitations\n".to_owned() + &String::from_iter(lines)
}

/// The report of `--like`. The choices come last, so that they stay visible in a terminal.
fn choices(results: &Results, like: &Like) -> String {
    let (mut page, contest) = (Page::default(), &results.contests[0]);
    for (heading, words) in like::shape(like) {
        page.item(heading, &words);
    }
    let mut text = page.finish();
    scenario(&mut text, contest);
    text += &caveats(results);

    let mut page = Page::default();
    page.line(&format!(
        "\n{:53}{:>7}{:>14}{:>16}",
        "Choices", "GB/s", "speed", "from storage"
    ));
    let fastest = contest.leaders()[0];
    for entry in &contest.entries {
        page.line(&format!(
            "  {:26}{} {:>7}{:>14}{:>16}",
            like::meaning(entry),
            bar(entry.speedup(fastest), 24),
            table::figure(entry.gb_per_second().median()),
            like::gain(contest, entry),
            table::from_storage(entry).unwrap_or("n/a".into()),
        ));
    }
    for line in super::not_run(&results.skipped) {
        page.item("", &line);
    }
    page.item("Verdict", &super::verdict(contest));
    text + &page.finish()
}

fn scenario(text: &mut String, contest: &Contest) {
    let name = match contest.part {
        Part::Sweep(_) => "PRESSURE".to_owned(),
        part => part.name().to_uppercase(),
    };
    _ = writeln!(text, "\n{name}: {}", super::conditions(contest));
    let (heads, rows) = (table::heads(contest), table::rows(contest));
    for (group, heads) in heads.chunks(READERS_ABREAST).enumerate() {
        let mut line = |label: String, cells: &mut dyn Iterator<Item = &str>| {
            let cells: String = cells.map(|cell| format!("{cell:>15}")).collect();
            _ = writeln!(text, "{}", format!("  {label:22}{cells}").trim_end());
        };
        line(String::new(), &mut heads.iter().copied());
        for row in &rows {
            let cells = row.cells[group * READERS_ABREAST..][..heads.len()].iter();
            let label = "  ".repeat(row.depth) + &row.label;
            line(label, &mut cells.map(String::as_str));
        }
    }
    for remark in super::remarks(contest) {
        _ = writeln!(text, "  {remark}");
    }
}
