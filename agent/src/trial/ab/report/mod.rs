//! A run's results as text, JSON or HTML, and the sentences that they share.

mod html;
mod json;
mod like;
mod sweep;
mod table;
mod text;

pub use html::html;
pub use json::json;
use pagestall_model::{Name, units};
use pagestall_reader::Method;
pub use text::text;

use super::like::CHOICE_TIME;
use super::results::{Comparison, Entry, Memory, Results, Setup, Skipped, TrialResult};
use super::settings::{Scenario, Stage};

fn setup(setup: &Setup) -> String {
    let files = if setup.generated {
        units::plural(setup.files, "generated file", "generated files")
    } else {
        units::plural(setup.files, "file", "files")
    };
    let columns = setup.columns.as_ref().map_or(String::new(), |names| {
        format!(" in columns {}", Name::new(names.join(", ")))
    });
    format!(
        "{files} of {} in all, {} wanted{columns}; {} in {}. All checksums are equal.",
        units::bytes(setup.file_bytes),
        units::bytes(setup.wanted_bytes),
        units::plural(setup.threads, "thread", "threads"),
        units::plural(setup.workers, "process", "processes"),
    )
}

pub fn memory(memory: Memory) -> String {
    format!(
        "a memory limit of {}, which leaves about {} per thread for cache or buffers",
        units::bytes(memory.limit),
        units::bytes(memory.room_per_thread),
    )
}

fn conditions(comparison: &Comparison) -> String {
    let trials = units::plural(comparison.baseline().trials.len(), "trial", "trials");
    let state = match (comparison.memory, comparison.stage.passes()) {
        _ if comparison.stage == Stage::Choices => {
            format!(
                "up to {} a trial",
                units::seconds(CHOICE_TIME.as_secs_f64())
            )
        }
        (Some(memory), _) if comparison.stage.scenario() == Scenario::Write => format!(
            "{} written and made durable under a memory limit of {}",
            units::bytes(comparison.baseline().typical().measured.bytes),
            units::bytes(memory.limit),
        ),
        (Some(limit), 1) => memory(limit),
        (Some(limit), passes) => format!("{}; {passes} passes from cold", memory(limit)),
        (None, 1) => "nothing cached at the start".into(),
        (None, passes) => format!("everything cached, {passes} passes a trial"),
    };
    format!("{state}; {trials} each")
}

fn verdict(comparison: &Comparison) -> String {
    if let Some((wanted, memory)) = comparison.without_pressure.zip(comparison.memory) {
        return format!(
            "No verdict: there was no pressure, since the {} wanted fit under the limit of {}. Use more data, smaller batches or a lower --memory-limit.",
            units::bytes(wanted),
            units::bytes(memory.limit)
        );
    }
    let (leaders, baseline) = (comparison.leaders(), comparison.baseline());
    let (fastest, base) = (leaders[0], baseline.name());
    let names: Vec<_> = leaders.iter().map(|it| it.name()).collect();
    let mut sentence = match names[..] {
        _ if comparison.entries.len() == 1 => return format!("Only {base} ran."),
        _ if baseline.trials.len() == 1 => {
            let name = names[0];
            return format!("No winner: {name} was fastest, but one trial cannot show the noise.");
        }
        [winner] => format!("{winner} wins"),
        [ref others @ .., last] => {
            format!(
                "No winner: {} and {last} are within noise",
                others.join(", ")
            )
        }
        [] => unreachable!("the fastest does not beat itself"),
    };
    if names.len() > 1 && baseline.trials.len() < 4 {
        sentence += " (fewer than four trials can show only large differences; try --repeats 5)";
    }
    if fastest.beats(baseline) {
        let base = base.trim_start_matches("as ");
        let speed = format!("at {:.1}x the speed of {base}", fastest.speedup(baseline));
        sentence += &match names[..] {
            [_] => format!(", {speed}"),
            _ => format!("; {} ran {speed}", fastest.name()),
        };
    }
    let more = match comparison.stage {
        Stage::Choices => like::without_more_memory(comparison, fastest),
        _ => direct_loses(comparison, fastest),
    };
    sentence + "." + &more.unwrap_or_default()
}

/// A sentence for the case that a reader that uses the page cache beats all the direct readers.
fn direct_loses(comparison: &Comparison, fastest: &Entry) -> Option<String> {
    let direct = comparison.entries.iter();
    let direct = direct.filter(|it| it.mode.is_direct() && !it.mode.is(Method::UringNaive));
    let best = direct.min_by(|a, b| {
        a.seconds_per_byte()
            .median()
            .total_cmp(&b.seconds_per_byte().median())
    })?;
    fastest.beats(best).then(|| {
        let (loser, winner) = (best.name(), fastest.name());
        let ratio = fastest.speedup(best);
        let has_cache = comparison
            .entries
            .iter()
            .any(|it| it.mode.is(Method::UringCached));
        let remedy = match comparison.stage.scenario() {
            Scenario::Warm if !has_cache => " The reader uring-cached has a cache of its own.",
            _ => "",
        };
        format!(" O_DIRECT loses: {loser} takes {ratio:.1}x as long as {winner}.{remedy}")
    })
}

/// Each reader's worst finding, and the fallbacks that it had to use.
fn remarks(comparison: &Comparison) -> Vec<String> {
    let mut remarks = Vec::new();
    for entry in &comparison.entries {
        let name = entry.name();
        let watched = entry.typical().watched.iter();
        let worst = watched.filter_map(|watched| watched.findings.first());
        remarks.extend(worst.map(|it| format!("{name}, {}: {}", it.kind.key(), it.evidence)));
        let fallbacks = entry.fallbacks().into_iter();
        remarks.extend(fallbacks.map(|fallback| format!("{name}, fallback: {fallback}")));
    }
    remarks
}

pub fn not_run(skipped: &[Skipped]) -> Vec<String> {
    let mut groups: Vec<(Vec<String>, &str)> = Vec::new();
    for skip in skipped {
        let what = match (&skip.choice, skip.reader) {
            (Some(choice), _) => choice.label.clone(),
            (None, Some(reader)) => format!("{} {}", reader.name(), skip.stage.name()),
            (None, None) => skip.stage.name(),
        };
        match groups.iter_mut().find(|(_, reason)| *reason == skip.reason) {
            Some((all, _)) => all.push(what),
            None => groups.push((vec![what], &skip.reason)),
        }
    }
    let line = |(what, reason): (Vec<_>, _)| format!("Not run ({}): {reason}.", what.join(", "));
    groups.into_iter().map(line).collect()
}

/// The limitations of this run.
fn caveats(results: &Results) -> Vec<String> {
    let entries = results.comparisons.iter().flat_map(|it| &it.entries);
    let mut trials = entries.clone().flat_map(|entry| &entry.trials);
    let writes = |comparison: &Comparison| comparison.stage.scenario() == Scenario::Write;
    let mut caveats: Vec<String> = Vec::new();
    if !results.comparisons.iter().all(writes) {
        caveats.extend([
            "Caches below the kernel, in a hypervisor, controller or drive, may serve cold reads."
                .into(),
            "The query only sums and checksums; an engine that computes more gains less.".into(),
        ]);
    }
    if results.comparisons.iter().any(writes) {
        caveats.push("Buffered writes also cost the kernel's flusher threads CPU time, which is not counted.".into());
    }
    if results.like.is_some() {
        caveats.push(
            "Reads are spread evenly over the data. If part of the real data is hot, a cache does better.".into(),
        );
    }
    caveats.extend(results.notes.iter().map(|note| format!("{note}.")));
    caveats.push(match &results.unwatched {
        Some(why) => format!("No attribution: {}.", why.trim_end_matches('.')),
        None => "The probes add a little to each fault; --no-attribution runs without them.".into(),
    });
    if trials.clone().any(|trial| trial.cached.is_none()) {
        caveats.push(
            "The cache's state is unconfirmed: mincore reports only to a file's owner or writer."
                .into(),
        );
    }
    let whole = |trial: &TrialResult| (trial.watched.iter()).any(|it| it.window.is_complete());
    if results.unwatched.is_none() && !trials.all(whole) {
        caveats.push("The probes lost events, so the attribution is incomplete.".into());
    }
    let queries = |entry: &Entry| entry.typical().measured.query_seconds.len() * entry.trials.len();
    if let Some(fewest) = entries
        .clone()
        .map(queries)
        .min()
        .filter(|it| (1..100).contains(it))
    {
        caveats.push(format!(
            "With as few as {fewest} queries, p99 is the slowest one."
        ));
    }
    if entries.clone().any(|entry| entry.seconds().median() < 0.02) {
        caveats
            .push("Trials of under 20 ms mostly measure their own startup: use more data.".into());
    }
    caveats
}
