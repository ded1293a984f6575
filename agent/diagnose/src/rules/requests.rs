//! Rules about what holds requests up: a dependency, a blocked event loop, or a wait that has no name.

use pagestall_model::{Figure, Name, Side, Sources, Usage, Window, seconds, units};

use super::rule::{Rule, Suffering, Wording};
use crate::case::{Case, label, label_all};
use crate::evidence::in_function;
use crate::finding::{Figures, Finding};
use crate::kinds::{Kind, Reason};
use crate::requests::{Departure, trusted};
use crate::thresholds::FAR_MORE;
use crate::tree::{Branch, Group, Part, heaviest_path, total, words};
use crate::waits::longest_by;

pub const DEPENDENCY: Rule = Rule::new(dependency_words);
pub const EXECUTOR: Rule = Rule::new(executor_words);
pub const UNNAMED: Rule = Rule {
    blind_spot,
    ..Rule::new(unnamed_words)
};

fn blind_spot(case: &Case, group: &Group) -> Option<String> {
    let window = case.window;
    let why_missing = window
        .sources
        .why_missing(Figure::Requests)
        .filter(|it| *it != Sources::TOO_NEW);
    let mut services = group
        .requests
        .iter()
        .map(|it| (&it.0, &window.endpoints[&it.0]));
    let untimed = services.find(|it| {
        it.1.overlapped > it.1.latencies.total().count && trusted(window, *it).is_none()
    });
    let untimed = untimed.map(|it| {
        format!(
            "the connections to {} carry several requests at once",
            it.0.address
        )
    });
    why_missing
        .map(|_| "requests were not measured".to_owned())
        .or(untimed)
}

/// A sentence on how long and how often it waited.
fn waited(case: &Suffering, figures: &mut Figures, lead: &str) -> String {
    let mut evidence = format!(
        "{lead} for {}{} ({})",
        figures.nanos("waited_seconds", case.lost_ns),
        in_function(case.waits()),
        case.share(figures, "wanted_share")
    );
    if let Some(mean) = longest_by(case.waits(), |it| Some(it.mean_ns())).filter(|it| *it > 0) {
        evidence += &format!(
            ", typically {} at a time",
            figures.nanos("mean_wait_seconds", mean)
        );
    }
    if let Some(felt) = &case.stall.felt {
        let lost = figures.nanos("request_seconds_lost", felt.ns);
        evidence += &format!(". That cost the requests to {} {lost} in all", felt.address);
    }
    evidence + "."
}

fn holder(case: &Suffering) -> (Option<pagestall_model::ProcessId>, Option<String>) {
    let holders = case.parts(|part, other| other.filter(|_| matches!(part, Part::Holder(_))));
    let culprit = holders
        .first()
        .map(|it| it.0)
        .filter(|it| !case.members.contains(it));
    (
        culprit,
        culprit
            .and_then(|it| case.window.processes.get(&it))
            .map(label),
    )
}

fn peer(case: &Suffering) -> Option<Name> {
    longest_by(case.waits().chain(case.waits_behind()), |it| {
        it.object.clone()
    })
}

fn dependency_words(case: &Suffering, figures: &mut Figures) -> Wording {
    let (subject, (culprit, other), who) = (peer(case), holder(case), case.who());
    let address = subject.as_ref().map(Name::to_string);
    let (summary, remedy, advice) = match case.reason {
        Some(Reason::DelayedAck) => (
            format!(
                "{who} waits for delayed ACKs{}: Nagle's algorithm holds back the second part of each message.",
                address.map(|it| format!(" on the connections to {it}")).unwrap_or_default()
            ),
            "Turn on `TCP_NODELAY` in the program that sends its messages in several writes; most drivers have a setting for it.".to_owned(),
            "Or send each message in one write.",
        ),
        Some(Reason::ChildProcess) => (
            format!("{who} waits for a child process{}.", case.holder_clause()),
            String::new(),
            "Start the child without waiting for it, or keep one running and reuse it.",
        ),
        _ => (
            format!("{who} waits for replies{}{}.", address.as_ref().map(|it| format!(" from {it}")).unwrap_or_default(), case.holder_clause()),
            match (other, address) {
                (Some(other), _) => format!("The time goes to {other}, so look there first."),
                (None, Some(address)) => format!("The time goes to {address} or to the network on the way, so look there first."),
                (None, None) => "The time goes to the other end of that socket, so look there first.".to_owned(),
            },
            "To depend on it less, make fewer and larger requests, make them in parallel, or cache the replies.",
        ),
    };
    // Requests lose far more than the threads only if they queue behind those.
    let felt_ns = case.stall.felt.as_ref().map_or(0, |it| it.ns);
    let (summary, remedy) = match case.reason == Some(Reason::Reply)
        && felt_ns / FAR_MORE >= case.lost_ns
    {
        true => (
            summary + " Other requests queue meanwhile.",
            "Most of the delay is that queue: make the call without blocking, or serve with more workers.".to_owned(),
        ),
        false => (summary, remedy),
    };
    Wording {
        culprit: culprit.filter(|_| case.reason != Some(Reason::DelayedAck)),
        evidence: waited(case, figures, "It waited"),
        advice: advice.to_owned(),
        subject,
        summary,
        remedy,
        ..Wording::default()
    }
}

fn executor_words(case: &Suffering, figures: &mut Figures) -> Wording {
    let (usage, who): (&Usage, _) = (case.usage, case.who());
    let lead = format!("The event loop of {who}");
    let (culprit, subject) = (holder(case).0, peer(case));
    let mut wording = Wording {
        subject,
        ..Wording::default()
    };
    let (summary, advice) = match case.reason {
        Some(Reason::Socket) => (
            format!(
                "{lead} blocks on a socket for a reply{}{}.",
                wording
                    .subject
                    .as_ref()
                    .map(|it| format!(" from {it}"))
                    .unwrap_or_default(),
                case.holder_clause()
            ),
            "Make that call asynchronous, or make it on another thread.",
        ),
        Some(Reason::ChildProcess) => (
            format!("{lead} blocks on a child process{}.", case.holder_clause()),
            "Start the child with the asynchronous form of the call, such as `exec` instead of `execSync`.",
        ),
        Some(Reason::Sleep) => (
            format!(
                "{lead} sleeps{}, and serves nobody meanwhile.",
                in_function(case.waits())
            ),
            "Wait with one of the loop's timers instead, or do that work on another thread.",
        ),
        Some(Reason::Cpu) => {
            let calls = case.parts(|part, _| match part {
                Part::Calls(names) => Some(names.clone()),
                _ => None,
            });
            let calls = calls.into_iter().next().map(|it| it.0);
            wording.subject = calls.as_ref().and_then(|it| it.first().cloned());
            let place = calls.map(|it| format!(" {}", Part::Calls(it).label(None)));
            (
                format!(
                    "{lead} computes for long{}, and serves nobody meanwhile.",
                    place.unwrap_or_default()
                ),
                "Move that work to another thread, or cut it into pieces that yield to the loop.",
            )
        }
        _ => {
            let limit =
                case.parts(|part, _| matches!(part, Part::IoLimit(_)).then(|| part.label(None)));
            let limit = limit
                .into_iter()
                .next()
                .map(|it| format!(" Their I/O is {}.", it.0));
            (
                format!(
                    "The async workers of {who} block on storage, and so hold up every task queued on them.{}",
                    limit.unwrap_or_default()
                ),
                "Move file access to a pool of threads, or to io_uring; `pagestall ab --readers tokio-fs,uring-tokio` compares the two.",
            )
        }
    };
    wording.evidence = match case.reason {
        Some(Reason::Storage) if usage.executor_blocked_ns > 0 => format!(
            "Threads that run an event loop blocked for {} in disk I/O and faults: {} of their time.{}",
            figures.nanos("blocked_seconds", usage.executor_blocked_ns),
            figures.share(
                "blocked_share",
                usage.executor_blocked_ns,
                usage.executor_ns
            ),
            case.disk_note(figures)
        ),
        _ => waited(case, figures, "The loop was held up"),
    };
    Wording {
        summary,
        culprit,
        advice: advice.to_owned(),
        ..wording
    }
}

const UNNAMED_ADVICE: &str = "No rule knows this wait. `--trace FILE` shows the slowest requests, with the threads that let them go on.";

fn unnamed_words(case: &Suffering, figures: &mut Figures) -> Wording {
    let path = words(&heaviest_path(case.window, &case.stall.slices));
    Wording {
        subject: case.stall.felt.as_ref().map(|it| it.address.clone()),
        culprit: holder(case).0,
        summary: format!("in {} they are {path}.", case.who()),
        evidence: waited(case, figures, "Its threads waited"),
        remedy: UNNAMED_ADVICE.to_owned(),
        ..Wording::default()
    }
}

/// The finding for a service whose latency has departed from its history, though no stall stands out.
pub fn departed(window: &Window, group: &Group, departure: &Departure) -> Option<Finding> {
    let (id, slices) = group
        .requests
        .iter()
        .max_by_key(|it| it.1.iter().map(|it| it.slice.ns).sum::<u64>())?;
    let grown = slices
        .iter()
        .filter(|it| it.slice.branch() == departure.branch);
    let thread_ns: u64 = grown.clone().map(|it| it.thread_ns).sum();
    let (grown, mut figures) = (
        Vec::from_iter(grown.map(|it| &it.slice)),
        Figures::default(),
    );
    let path = match total(&grown) {
        0 => departure.branch.label().to_owned(),
        _ => words(&heaviest_path(window, &grown)),
    };
    let summary = format!(
        "Requests take {} instead of the usual {}: in {} they spend more time {path}.",
        figures.nanos("mean_seconds", departure.mean_ns),
        figures.nanos("usual_seconds", departure.usual_ns),
        label_all(group.members.iter().map(|id| &window.processes[id])),
    );
    (departure.side == Side::Server).then(|| Finding {
        kind: Kind::SlowRequests,
        reason: None,
        subject: Some(id.address.clone()),
        processes: group.members.clone(),
        culprit: None,
        seconds_lost: seconds(thread_ns),
        at_ns: None,
        summary,
        evidence: format!("The requests to {} spent {} there.", id.address, units::nanos(total(&grown))),
        figures,
        advice: match departure.branch {
            Branch::OnCpu => "The requests have become heavier, or queue behind one another. `pagestall compare` shows which functions grew.",
            _ => UNNAMED_ADVICE,
        }
        .to_owned(),
    })
}
