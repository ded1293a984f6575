//! Rules about back-pressure: from a slow reader, from the engine itself or from `memory.high`,
//! and about being paused from outside.

use pagestall_model::{Figure, HolderWas, Name, units};

use super::locks::without_stacks;
use super::rule::{Rule, Suffering, Wording};
use crate::arithmetic::at_least;
use crate::case::label;
use crate::engines::Meaning;
use crate::evidence::in_function;
use crate::finding::Figures;
use crate::kinds::Reason;
use crate::owner::{Owner, Setting};
use crate::thresholds::TRACE;
use crate::tree::Part;
use crate::waits::longest_by;

pub const OUTPUT: Rule = Rule {
    needs: &[Figure::Waits],
    ..Rule::new(output_words)
};

pub const WRITES: Rule = Rule {
    needs: &[Figure::Waits],
    blind_spot: |case, _| without_stacks(case, Meaning::WriteStall),
    ..Rule::new(write_words)
};

pub const MEMORY_HIGH: Rule = Rule {
    needs: &[Figure::Waits],
    ..Rule::new(penalty_words)
};

pub const PAUSED: Rule = Rule {
    needs: &[Figure::Waits],
    ..Rule::new(paused_words)
};

/// A sentence on how long the waits took, and how long other threads waited behind them.
fn evidence(case: &Suffering, figures: &mut Figures, [verb, purpose]: [&str; 2]) -> String {
    let behind: u64 = case.waits_behind().map(|it| it.ns).sum();
    let mut evidence = format!(
        "Its threads {verb} {}{purpose}{}",
        figures.nanos("waited_seconds", case.lost_ns - behind),
        in_function(case.waits().filter(|_| {
            case.reason
                .is_none_or(|it| !matches!(it, Reason::Frozen | Reason::Stopped))
        }))
    );
    if at_least(behind, TRACE, case.lost_ns) {
        let behind = figures.nanos("behind_seconds", behind);
        evidence += &format!(", and others waited {behind} behind them");
    }
    evidence + &format!(": {}.", case.share(figures, "wanted_share"))
}

fn output_words(case: &Suffering, figures: &mut Figures) -> Wording {
    let object = longest_by(case.waits(), |it| Some(&it.object)).unwrap_or(&None);
    let to_it = || case.waits().filter(|it| it.object == *object);
    let reason = case.reason.unwrap_or(Reason::Pipe);
    let kind = reason.key();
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
    let mut evidence = evidence(case, figures, ["waited", &format!(" on the full {kind}")]);
    if let Some(doing) = longest_by(to_it(), |it| {
        Some(it.holder_was).filter(|it| *it != HolderWas::Unknown)
    }) {
        evidence += &format!(" The reader was mostly {}.", doing.key().replace('_', " "));
    }
    let reader = reader.as_deref().unwrap_or("the other end");
    Wording {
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

fn write_words(case: &Suffering, figures: &mut Figures) -> Wording {
    let subject = longest_by(case.waits(), |it| it.object.clone());
    let until = subject.as_ref().map(|it| format!(" to wait for {it}"));
    Wording {
        summary: format!(
            "{} stalls its own writes{}.",
            case.who(),
            until.unwrap_or_default()
        ),
        subject,
        evidence: evidence(case, figures, ["were stalled for", ""]) + &case.disk_note(figures),
        advice: "Write less at once, or let the engine's background work keep up.".to_owned(),
        ..Wording::default()
    }
}

fn penalty_words(case: &Suffering, figures: &mut Figures) -> Wording {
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
        evidence: evidence(case, figures, ["were throttled for", ""]) + &case.memory_note(figures),
        remedy: match &limit {
            Some((bytes, cgroup)) => format!(
                "Raise `memory.high` of {} {}, or reduce its memory use.",
                units::bytes(*bytes),
                Owner::of(case.window, cgroup).place_of(Setting::MemoryHigh)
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

fn fork_words(case: &Suffering, figures: &mut Figures) -> Wording {
    let mean = longest_by(case.waits(), |it| Some(it.mean_ns())).unwrap_or(0);
    Wording {
        subject: Some(Name::new("fork")),
        summary: format!("{} is paused by fork{}, which copies its page tables.", case.who(), in_function(case.waits())),
        evidence: format!(
            "{} A fork took about {}, with {} of private memory.",
            evidence(case, figures, ["forked for", ""]),
            figures.nanos("pause_seconds", mean),
            figures.bytes("private_bytes", case.process.private_bytes)
        ),
        advice: "Start programs with `posix_spawn` or `vfork`, which copy nothing, or from a small helper process.".to_owned(),
        ..Wording::default()
    }
}

fn paused_words(case: &Suffering, figures: &mut Figures) -> Wording {
    if case.reason == Some(Reason::Fork) {
        return fork_words(case, figures);
    }
    let culprit = case.blamed(|it| matches!(it, Part::Holder(_)));
    let by = culprit
        .and_then(|it| case.window.processes.get(&it))
        .map(label);
    let resumed = by
        .as_ref()
        .map(|it| format!(", and {it} resumes it"))
        .unwrap_or_default();
    let by = by.as_deref().unwrap_or("whatever does it");
    let is_frozen = case.reason == Some(Reason::Frozen);
    let cgroup = case.process.freezer.clone().filter(|_| is_frozen);
    let (how, remedy) = if is_frozen {
        let cgroup = cgroup.as_ref().map_or("its cgroup".to_owned(), |it| {
            Owner::of(case.window, it).to_string()
        });
        let causes =
            "pausing a container, checkpointing it and changing its resources can all freeze it";
        (
            format!("{cgroup} is frozen"),
            format!("Stop {by} from freezing {cgroup}: {causes}."),
        )
    } else {
        let causes = "debuggers, tracers, some profilers and CPU limiters stop their target";
        (
            "a signal or a debugger stops it".to_owned(),
            format!("Stop {by} from stopping it: {causes}."),
        )
    };
    let mut evidence = evidence(case, figures, ["were paused for", ""]);
    if let Some(longest) = case.waits().map(|it| it.mean_ns()).max() {
        evidence += &format!(
            " The longest pauses took about {}.",
            figures.nanos("pause_seconds", longest)
        );
    }
    Wording {
        summary: format!("{} is paused: {how}{resumed}.", case.who()),
        subject: cgroup,
        culprit,
        evidence,
        remedy,
        ..Wording::default()
    }
}
