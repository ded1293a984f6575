//! The text report: one screen, the answer first.

mod budget;
mod facts;
mod page;
mod tables;

use self::page::Page;
use crate::model::{Attribution, Figure, Loss, Process};
use crate::units::{self, nanos, plural};

const SCREEN_LINES: usize = 46;

/// How much of each list is shown.
#[derive(Clone, Copy)]
struct Room {
    findings: usize,
    rows: usize,
}

pub fn render(report: &Attribution, verdict: &str) -> String {
    let all = Process::together(report.ranked().into_iter().map(|(_, process)| process));
    let mut text = String::new();
    for (findings, rows) in [
        (3, 6),
        (3, 4),
        (2, 4),
        (2, 3),
        (2, 2),
        (1, 3),
        (1, 2),
        (1, 1),
    ] {
        text = compose(report, verdict, &all, Room { findings, rows });
        if text.lines().count() <= SCREEN_LINES {
            break;
        }
    }
    text
}

fn compose(report: &Attribution, verdict: &str, all: &Process, room: Room) -> String {
    let mut page = Page::default();
    let count = report.window.targets().len();
    page.item("Verdict", verdict);
    page.item(
        "Watched",
        &format!(
            "{} for {}: {}, {}",
            report.scope,
            nanos(report.window.duration_ns),
            plural(count, "process", "processes"),
            plural(all.threads as usize, "thread", "threads")
        ),
    );
    findings(&mut page, report, verdict, room);
    if count > 0 {
        if report.whole_host {
            tables::processes(&mut page, report, room.rows + 2);
        }
        budget::write(&mut page, report, all);
        facts::write(&mut page, report, all);
        tables::files(&mut page, &report.window, all, room.rows);
        if !report.whole_host {
            tables::threads(&mut page, all, room.rows);
            if count > 1 {
                tables::processes(&mut page, report, room.rows);
            }
        }
    }
    caveats(&mut page, report);
    page.finish()
}

fn findings(page: &mut Page, report: &Attribution, verdict: &str, room: Room) {
    let (shown, rest) = report
        .findings
        .split_at(room.findings.min(report.findings.len()));
    for (index, finding) in shown.iter().enumerate() {
        let lost = format!(
            "{}, {} of thread time lost",
            finding.kind.key(),
            units::seconds(finding.seconds_lost)
        );
        page.gap();
        page.item(&format!("Finding {}", index + 1), &lost);
        if finding.summary != verdict && (index == 0 || finding.processes != shown[0].processes) {
            page.item("", &finding.summary);
        }
        page.item("", &finding.evidence);
        page.item("  try", &finding.advice);
    }
    let brief = rest.iter().take(4).map(|finding| {
        let who = finding
            .processes
            .first()
            .and_then(|id| report.window.processes.get(id));
        let who = who
            .map(|process| process.name.to_string())
            .unwrap_or_default();
        format!(
            "{} in {who} ({})",
            finding.kind.key(),
            units::seconds(finding.seconds_lost)
        )
    });
    let more = rest
        .len()
        .checked_sub(4)
        .filter(|more| *more > 0)
        .map(|more| format!("{more} more in --format json"));
    page.item("Also", &brief.chain(more).collect::<Vec<_>>().join(", "));
}

/// What was lost, what does not add up, and what this host cannot tell.
fn caveats(page: &mut Page, report: &Attribution) {
    let (window, sources) = (&report.window, &report.window.sources);
    page.gap();
    let lost: Vec<_> = report
        .window
        .dropped()
        .map(|(loss, count)| format!("{count} {}", loss.key()))
        .collect();
    if !lost.is_empty() {
        let remedy = |(loss, _)| match loss {
            Loss::Files | Loss::Preemptors | Loss::BlockLatency => Some(" Raise --table-size."),
            Loss::Stacks => Some(" Raise --stack-table-size."),
            _ => None,
        };
        let remedies: std::collections::BTreeSet<_> =
            report.window.dropped().filter_map(remedy).collect();
        let text = format!(
            "records were dropped: {}.{}",
            lost.join(", "),
            String::from_iter(remedies)
        );
        page.item("Incomplete", &text);
    }
    let mismatches = report.checks.iter().filter(|check| !check.agrees);
    let mismatches: Vec<_> = mismatches
        .map(|check| {
            format!(
                "{} is {:.2} here but {:.2} by /proc",
                check.figure, check.ledger, check.kernel
            )
        })
        .collect();
    page.item("Mismatch", &mismatches.join("; "));

    let mut missing = std::collections::BTreeMap::<_, Vec<_>>::new();
    for figure in Figure::ALL
        .into_iter()
        .filter(|figure| !figure.key().starts_with("functions."))
    {
        if let Some(reason) = sources.why_missing(figure) {
            missing.entry(reason).or_default().push(figure.key());
        }
    }
    let missing: Vec<_> = missing
        .iter()
        .map(|(reason, figures)| format!("{}: {reason}", figures.join(", ")))
        .collect();
    page.item("n/a", &missing.join("; "));
    if let Some([what, remedy]) = report
        .stacks
        .as_ref()
        .and_then(super::flame::cut_short_notice)
    {
        page.item("Stacks", &format!("{what} {remedy}"));
    }

    let probes = match sources.why_missing(Figure::FaultFunctions) {
        Some(_) => "tracepoints and sampling",
        None => "function probes, tracepoints and sampling",
    };
    let checked = !report.checks.is_empty() && mismatches.is_empty();
    let checked = if checked {
        "; totals agree with /proc"
    } else {
        ""
    };
    let repaired = match window.losses[Loss::Switches] {
        0 => String::new(),
        count => format!("; switches inferred: {count}"),
    };
    page.item(
        "Sources",
        &format!("{probes}{checked}{repaired}; ~ estimate"),
    );
}
