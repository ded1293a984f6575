//! Rules about back-pressure: from a slow reader, from the engine itself, or from `memory.high`.

use pagestall_model::{Figure, HolderWas, What, units};

use super::locks::without_stacks;
use super::rule::{Rule, Wording};
use crate::arithmetic::at_least;
use crate::case::Case;
use crate::engines::Meaning;
use crate::evidence::{in_function, label};
use crate::wait::{Wait, longest_by};
use crate::{Figures, Reason};

pub const OUTPUT: Rule = Rule {
    needs: &[Figure::Waits],
    ..Rule::new(|case| lost(case, is_output, 25), output_words)
};

pub const WRITES: Rule = Rule {
    needs: &[Figure::Waits],
    blind_spot: |case| without_stacks(case, Meaning::WriteStall),
    ..Rule::new(|case| lost(case, is_write_stall, 15), write_words)
};

pub const MEMORY_HIGH: Rule = Rule {
    needs: &[Figure::Waits],
    ..Rule::new(|case| lost(case, is_penalty, 10), penalty_words)
};

/// A reader that is waiting for a CPU is not to blame, so those waits are left out.
fn is_output(wait: &Wait) -> bool {
    matches!(wait.charged_to(), What::Pipe | What::Socket) && wait.holder_was != HolderWas::Queued
}

fn is_write_stall(wait: &Wait) -> bool {
    wait.charged_to() == What::WriteStall
}

fn is_penalty(wait: &Wait) -> bool {
    wait.what == What::MemoryHigh
}

fn lost(case: &Case, picks: fn(&Wait) -> bool, percent: u64) -> Option<u64> {
    let lost = case.waited(picks);
    (at_least(lost, percent, case.active_with_stalls_ns()) && case.matters_to_server(lost))
        .then_some(lost)
}

/// A sentence on how long the picked waits took, and how long other threads waited behind them.
fn evidence(
    case: &Case,
    figures: &mut Figures,
    picks: fn(&Wait) -> bool,
    [verb, purpose]: [&str; 2],
) -> String {
    let (lost, behind) = (
        case.waited(picks),
        case.waited(|it| picks(it) && it.behind.is_some()),
    );
    let mut evidence = format!(
        "Its threads {verb} {}{purpose}{}",
        figures.nanos("waited_seconds", lost - behind),
        in_function(case.waits().filter(|it| picks(it) && it.behind.is_none()))
    );
    if behind > lost / 100 {
        evidence += &format!(
            ", and others waited {} behind them",
            figures.nanos("behind_seconds", behind)
        );
    }
    let share = figures.share("wanted_share", lost, case.active_with_stalls_ns());
    evidence + &format!(": {share} of their time, not counting waits for work.")
}

fn output_words(case: &Case, figures: &mut Figures) -> Wording {
    let writes = || {
        case.waits()
            .filter(|it| is_output(it) && it.behind.is_none())
    };
    let (what, object) =
        longest_by(writes(), |it| Some((it.what, &it.object))).unwrap_or((What::Pipe, &None));
    let to_it = || writes().filter(|it| it.object == *object);
    let (reason, kind) = match what {
        What::Socket => (Reason::Socket, "socket"),
        _ => (Reason::Pipe, "pipe"),
    };
    let output = match (longest_by(to_it(), |it| it.descriptor), object) {
        (Some(1), _) => "its standard output".to_owned(),
        (Some(2), _) => "its standard error".to_owned(),
        (_, Some(object)) => object.to_string(),
        _ => format!("a {kind}"),
    };
    let culprit = longest_by(to_it(), |it| it.holder).filter(|it| !case.members.contains(it));
    let reader = culprit
        .and_then(|it| case.window.processes.get(&it))
        .map(label);
    let mut evidence = evidence(
        case,
        figures,
        is_output,
        ["waited", &format!(" on the full {kind}")],
    );
    if let Some(doing) = longest_by(to_it(), |it| {
        Some(it.holder_was).filter(|it| *it != HolderWas::Unknown)
    }) {
        evidence += &format!(" The reader was mostly {}.", doing.key().replace('_', " "));
    }
    let reader = reader.as_deref().unwrap_or("the other end");
    Wording {
        reason: Some(reason),
        subject: object.clone(),
        culprit,
        summary: format!(
            "{} is blocked writing to {output}: {reader} reads it too slowly.",
            case.who()
        ),
        evidence,
        remedy: match reason {
            Reason::Pipe => format!("Make {reader} read faster, or send that output to a file."),
            _ => format!(
                "Make {reader} read faster; `ss -tnpi` and `ss -xp` show each socket's queue and process."
            ),
        },
        advice:
            "Or write less, or write from a separate thread that drops output when it falls behind."
                .to_owned(),
        ..Wording::default()
    }
}

fn write_words(case: &Case, figures: &mut Figures) -> Wording {
    let subject = longest_by(
        case.waits().filter(|it| it.what == What::WriteStall),
        |it| it.object.clone(),
    );
    let until = subject.as_ref().map(|it| format!(" to wait for {it}"));
    Wording {
        summary: format!(
            "{} stalls its own writes{}.",
            case.who(),
            until.unwrap_or_default()
        ),
        subject,
        evidence: evidence(case, figures, is_write_stall, ["were stalled for", ""])
            + &case.disk_note(figures),
        advice: "Write less at once, or let the engine's background work keep up.".to_owned(),
        ..Wording::default()
    }
}

fn penalty_words(case: &Case, figures: &mut Figures) -> Wording {
    let group = case
        .window
        .memory_of(case.process)
        .filter(|it| it.limit_is_high);
    let limit = group.and_then(|it| it.limit_bytes.zip(it.limited_by.clone()));
    Wording {
        summary: format!(
            "{} is over its cgroup's memory.high, so the kernel puts it to sleep.",
            case.who()
        ),
        evidence: evidence(case, figures, is_penalty, ["were throttled for", ""])
            + &case.memory_note(figures),
        remedy: match &limit {
            Some((bytes, cgroup)) => format!(
                "Raise `memory.high` of {} on cgroup {cgroup}, which is systemd's MemoryHigh, or reduce its memory use.",
                units::bytes(*bytes)
            ),
            None => {
                "Raise `memory.high` on its cgroup or one above, which is systemd's MemoryHigh."
                    .to_owned()
            }
        },
        subject: limit.map(|it| it.1),
        ..Wording::default()
    }
}
