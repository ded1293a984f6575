//! The report as plain text.

use std::fmt::Write;

use pagestall_view::text::page::{Page, bar};

use super::super::like::Like;
use super::super::results::{Comparison, Results};
use super::super::settings::Stage;
use super::sweep::Sweep;
use super::{like, table};

const READERS_PER_TABLE: usize = 5;

pub fn text(results: &Results) -> String {
    if let Some(like) = &results.like {
        return choices(results, like);
    }
    let mut text = String::new();
    if let Some(sweep) = Sweep::of(results) {
        _ = writeln!(text, "{}\n\n{}", sweep.verdict(), sweep.text());
    }
    for comparison in &results.comparisons {
        let name = comparison.stage.name();
        _ = writeln!(text, "{name:9} {}", super::verdict(comparison));
    }
    for line in super::not_run(&results.skipped) {
        _ = writeln!(text, "{line}");
    }
    _ = writeln!(text, "\n{}", super::setup(&results.setup));
    for comparison in &results.comparisons {
        scenario(&mut text, comparison);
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
    let (mut page, comparison) = (Page::default(), &results.comparisons[0]);
    for (heading, words) in like::shape(like) {
        page.item(heading, &words);
    }
    let mut text = page.finish();
    scenario(&mut text, comparison);
    text += &caveats(results);

    let mut page = Page::default();
    page.line(&format!(
        "\n{:53}{:>7}{:>14}{:>16}",
        "Choices", "GB/s", "speed", "from storage"
    ));
    let fastest = comparison.leaders()[0];
    for entry in &comparison.entries {
        page.line(&format!(
            "  {:26}{} {:>7}{:>14}{:>16}",
            like::meaning(entry),
            bar(entry.speedup(fastest), 24),
            table::figure(entry.gb_per_second().median()),
            like::gain(comparison, entry),
            table::from_storage(entry).unwrap_or("n/a".into()),
        ));
    }
    for line in super::not_run(&results.skipped) {
        page.item("", &line);
    }
    page.item("Verdict", &super::verdict(comparison));
    text + &page.finish()
}

fn scenario(text: &mut String, comparison: &Comparison) {
    let name = match comparison.stage {
        Stage::Sweep(_) => "PRESSURE".to_owned(),
        stage => stage.name().to_uppercase(),
    };
    _ = writeln!(text, "\n{name}: {}", super::conditions(comparison));
    let (heads, rows) = (table::heads(comparison), table::rows(comparison));
    for (group, heads) in heads.chunks(READERS_PER_TABLE).enumerate() {
        let mut line = |label: String, cells: &mut dyn Iterator<Item = &str>| {
            let cells: String = cells.map(|cell| format!("{cell:>15}")).collect();
            _ = writeln!(text, "{}", format!("  {label:22}{cells}").trim_end());
        };
        line(String::new(), &mut heads.iter().copied());
        for row in &rows {
            let cells = row.cells[group * READERS_PER_TABLE..][..heads.len()].iter();
            let label = "  ".repeat(row.depth) + &row.label;
            line(label, &mut cells.map(String::as_str));
        }
    }
    for remark in super::remarks(comparison) {
        _ = writeln!(text, "  {remark}");
    }
}
