//! The rule about waiting for a lock.

use pagestall_model::{Figure, HolderWas, What, units};

use super::rule::{Rule, Wording};
use crate::arithmetic::at_least;
use crate::case::Case;
use crate::engines::Meaning;
use crate::evidence::{in_function, label};
use crate::pools::reference_ns;
use crate::wait::{Wait, longest_by, ranked};
use crate::{Figures, Reason};

/// Retries with shorter sleeps than this lose little more than blocking on the lock would.
const LEAST_RETRY_NS: u64 = 1_000_000;
const NAMED_HOLDERS: usize = 3;

pub const CONTENTION: Rule = Rule {
    needs: &[Figure::Waits],
    blind_spot: |case| without_stacks(case, Meaning::Lock),
    ..Rule::new(contention, words)
};

/// Explains that a rule is blind, if the engine has waits with this `meaning` and there are no
/// stacks to find them in.
pub fn without_stacks(case: &Case, meaning: Meaning) -> Option<String> {
    let mut engines = case.explained.engines(case.members[0]);
    let engine = engines.find(|it| it.waits.iter().any(|rule| rule.means == meaning))?;
    let is_blind = !case.members.iter().any(|id| case.explained.has_stacks(*id));
    is_blind.then(|| {
        format!(
            "only stacks show the waits of {}; watch it with --pid or --unwind",
            engine.name
        )
    })
}

fn reason(wait: &Wait) -> Option<Reason> {
    // If the holder is preempted or paging, the lock is only a symptom of that shortage.
    let is_symptom =
        wait.is_latch && matches!(wait.holder_was, HolderWas::Queued | HolderWas::Fault);
    match wait.charged_to() {
        _ if is_symptom || !wait.is_stall() => None,
        What::Mutex | What::Semaphore => Some(Reason::Mutex),
        What::InodeLock => Some(Reason::Inode),
        What::FileLock => Some(Reason::FileLock),
        What::EngineLock => Some(Reason::Engine),
        What::Retry => Some(Reason::Retry),
        _ => None,
    }
}

/// The kind of lock that costs most, with its time.
fn worst(case: &Case) -> Option<(Reason, u64)> {
    let retries = case.waits().filter(|it| it.what == What::Retry);
    let (slept, tries) = retries.fold((0, 0), |sum, it| (sum.0 + it.ns, sum.1 + it.count));
    let sleeps_long = slept / LEAST_RETRY_NS >= tries && case.pool_meets(tries >= 3);
    let all = ranked(case.waits(), |it| {
        reason(it).filter(|it| *it != Reason::Retry || sleeps_long)
    });
    all.first().copied()
}

fn contention(case: &Case) -> Option<u64> {
    let (_, lost) = worst(case)?;
    let is_sizeable = case.pool_meets(at_least(lost, 10, reference_ns(case.window)));
    (at_least(lost, 25, case.active_with_stalls_ns())
        && is_sizeable
        && case.matters_to_server(lost))
    .then_some(lost)
}

fn words(case: &Case, figures: &mut Figures) -> Wording {
    let (why, lost) = worst(case).unwrap_or((Reason::Mutex, 0));
    let waits = || case.waits().filter(|it| reason(it) == Some(why));
    let subject = longest_by(waits().filter(|it| it.behind.is_none()), |it| {
        it.object.as_ref()
    });
    let named = |lead: &str, otherwise: &str| {
        subject.map_or(otherwise.to_owned(), |it| format!("{lead}{it}"))
    };
    let is_address = subject.is_some_and(|it| it.bytes().starts_with(b"0x"));
    let (lock, advice) = match why {
        Reason::Inode => (
            named("the kernel's lock on ", "the kernel's lock on a file"),
            "Give each writer a file of its own. With O_DIRECT, writers can share one only where they overwrite blocks \
             that it already has.",
        ),
        Reason::FileLock => (
            named("the lock on ", "a lock on a file"),
            "Release the lock before any slow step, or lock less of the file.",
        ),
        Reason::Retry => (
            named("the lock on ", "a lock on a file"),
            "Wait for the lock in the kernel, with F_SETLKW or without LOCK_NB, or sleep far less between attempts.",
        ),
        _ => (
            named(if is_address { "the lock at " } else { "" }, "a lock"),
            "Do less while holding the lock, or split it so that threads seldom want the same one.",
        ),
    };

    let (count, spun) = waits().fold((0, 0), |sum, it| {
        (sum.0 + it.count, sum.1 + it.ns * u64::from(it.is_spin))
    });
    let mut evidence = format!(
        "Its threads waited {}{} ({} of their time, not counting waits for work)",
        figures.nanos("waited_seconds", lost),
        in_function(waits()),
        figures.share("wanted_share", lost, case.active_with_stalls_ns()),
    );
    evidence += &match count {
        _ if at_least(spun, 10, lost) => format!(
            ", and spun for {} of that.",
            figures.share("spin_share", spun, lost)
        ),
        0 => ".".to_owned(),
        _ => format!(
            ": {} {} of {} on average.",
            figures.count("waits", count),
            if why == Reason::Retry {
                "sleeps"
            } else {
                "waits"
            },
            figures.nanos("mean_wait_seconds", lost / count)
        ),
    };
    let holders = ranked(waits(), |it| it.holder);
    let held: u64 = holders.iter().map(|it| it.1).sum();
    let others = holders.iter().filter(|it| case.members != [it.0]);
    let others = Vec::from_iter(others.filter_map(|it| case.window.processes.get(&it.0)));
    if !others.is_empty() {
        let mut names = Vec::from_iter(others.iter().take(NAMED_HOLDERS).map(|it| label(it)));
        names.extend(
            others
                .len()
                .checked_sub(NAMED_HOLDERS + 1)
                .map(|more| format!("and {} more", more + 1)),
        );
        evidence += &format!(" The lock was held by {}.", names.join(", "));
    }
    let doing = ranked(waits(), |it| {
        Some(it.holder_was).filter(|it| *it != HolderWas::Unknown)
    });
    if let Some((doing, _)) = doing.first().filter(|it| at_least(it.1, 50, lost)) {
        evidence += &format!(
            " Its holder was mostly {}.",
            doing.key().replace("cpu", "a CPU").replace('_', " ")
        );
    } else if at_least(
        waits().filter(|it| it.is_open).map(|it| it.ns).sum(),
        90,
        lost,
    ) {
        evidence += &format!(
            " It was not released in {}.",
            units::nanos(case.window.duration_ns)
        );
    }
    let verb = if why == Reason::Retry {
        "sleeps between attempts to take"
    } else {
        "waits for"
    };
    Wording {
        reason: Some(why),
        subject: subject.cloned(),
        culprit: (holders
            .first()
            .filter(|it| at_least(it.1, 50, held) && !case.members.contains(&it.0)))
        .map(|it| it.0),
        summary: format!("{} {verb} {lock}.", case.who()),
        evidence,
        advice: advice.to_owned(),
        ..Wording::default()
    }
}
