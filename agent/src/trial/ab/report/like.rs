//! The parts of the report that are specific to `--like`: the load's shape, and the choices.

use pagestall_diagnose::{Access, Shape};
use pagestall_model::units::{self, bytes, plural};
use serde_json::{Value, json};

use super::super::like::Like;
use super::super::results::{Comparison, Entry};

fn words(shape: &Shape) -> String {
    let pattern = match (shape.random_bytes, shape.once) {
        (Some(size), _) => format!("at random, {} at a time", bytes(size)),
        (None, true) => "in order, once".to_owned(),
        (None, false) => "in order, repeatedly".to_owned(),
    };
    format!(
        "{} in {} {} {} in {} {pattern}, {}, with {} for cache",
        plural(shape.threads, "thread", "threads"),
        plural(shape.processes, "process", "processes"),
        if shape.threads == 1 { "reads" } else { "read" },
        bytes(shape.data_bytes()),
        plural(shape.files.len(), "file", "files"),
        match shape.access {
            Access::Mmap => "through mmap",
            Access::MmapRandom => "through mmap with MADV_RANDOM",
            Access::Pread => "by pread",
        },
        shape
            .room_bytes
            .map_or("plenty of memory".to_owned(), bytes),
    )
}

/// Describes the real and the scaled load, as pairs of a heading and its text.
pub fn shape(like: &Like) -> [(&'static str, String); 3] {
    let who = like.given.seen.as_ref().map(|it| format!("{}: ", it.who));
    let (given, here) = (words(&like.given), words(&like.here));
    let here = match given == here {
        true => "The same, on stand-in data.".to_owned(),
        false => format!("Scaled to this machine, on stand-in data: {here}."),
    };
    [
        ("Shape", format!("{}{given}.", who.unwrap_or_default())),
        ("", format!("`--like {}`", like.given)),
        ("Here", here),
    ]
}

pub fn json(shape: &Shape) -> Value {
    json!({
        "text": shape.to_string(),
        "access": shape.access.key(),
        "pattern": if shape.random_bytes.is_some() { "random" } else { "sequential" },
        "read_bytes": shape.random_bytes,
        "once": shape.once,
        "files": shape.files.len(),
        "data_bytes": shape.data_bytes(),
        "cache_room_bytes": shape.room_bytes,
        "threads": shape.threads,
        "processes": shape.processes,
    })
}

/// Describes what the load's owner would do to make this choice.
pub fn meaning(entry: &Entry) -> String {
    let Some(choice) = &entry.choice else {
        return entry.name().to_owned();
    };
    match (choice.key, choice.stands_for_bytes) {
        ("more_memory", Some(limit)) => format!("more memory: {}", bytes(limit)),
        ("fewer_threads", _) => "fewer threads: a quarter".to_owned(),
        ("best_madvise", _) => format!("best madvise: {}", entry.advice.name()),
        ("uring_direct", _) => "io_uring and O_DIRECT".to_owned(),
        _ => choice.label.clone(),
    }
}

/// If the `fastest` choice needs more memory, a sentence on the best choice that does not.
pub fn without_more_memory(comparison: &Comparison, fastest: &Entry) -> Option<String> {
    let needs_more = |it: &Entry| it.choice.as_ref().is_some_and(|it| it.key == "more_memory");
    let today = comparison.baseline();
    let gains = comparison
        .entries
        .iter()
        .filter(|it| !needs_more(it) && it.beats(today));
    let best = gains.max_by(|a, b| a.speedup(today).total_cmp(&b.speedup(today)));
    needs_more(fastest).then(|| match best {
        Some(best) => format!(
            " In today's memory, {} gains most: {}.",
            best.name(),
            gain(comparison, best)
        ),
        None => " In today's memory, no other choice gains.".to_owned(),
    })
}

/// The speed of `entry` relative to the first choice, which is the load as it runs today.
pub fn gain(comparison: &Comparison, entry: &Entry) -> String {
    let today = comparison.baseline();
    let is_clear = entry.beats(today) || today.beats(entry) || std::ptr::eq(entry, today);
    let times = match entry.speedup(today) {
        times @ 0.1.. => units::count((times * 10.0).round() / 10.0),
        times => format!("{times:.2}"),
    };
    format!("{times}x{}", if is_clear { "" } else { " (noise)" })
}
