use std::fmt::Write;

use super::super::results::{Contest, Results};
use super::table;

const READERS_ABREAST: usize = 5;

pub fn text(results: &Results) -> String {
    let mut text = String::new();
    for contest in &results.contests {
        let name = contest.scenario.name();
        _ = writeln!(text, "{name:9} {}", super::verdict(contest));
    }
    for line in super::not_run(&results.skipped) {
        _ = writeln!(text, "{line}");
    }
    let setup = super::setup(&results.setup);
    _ = writeln!(text, "\n{setup}. All checksums are equal.");
    for contest in &results.contests {
        scenario(&mut text, contest);
    }
    text += "\nWhat this cannot see\n";
    for caveat in super::caveats(results) {
        _ = writeln!(text, "  {caveat}");
    }
    text
}

fn scenario(text: &mut String, contest: &Contest) {
    let name = contest.scenario.name().to_uppercase();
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
