//! The figures of all the processes together.

use pagestall_model::units::{self, bytes, nanos, percent};
use pagestall_model::{Cause, CpuIn};
use pagestall_testkit::json::Json;

use super::{Audit, active_ns, count, has, sum};
use crate::views::words;

pub fn check(audit: &mut Audit) {
    findings(audit);
    time(audit);
    splits(audit);
    activity(audit);
    memory(audit);
}

fn findings(audit: &mut Audit) {
    for (index, finding) in audit.views.json.list("findings").iter().enumerate() {
        let lost = units::seconds(finding.number("seconds_lost"));
        audit.page_has("findings", &format!("{lost} of thread time"));
        if index == 0 {
            let evidence = Vec::from_iter(finding.text("evidence").split_whitespace()).join(" ");
            audit.text_has("Finding 1", &format!("{lost} of thread time"));
            audit.text_has("Finding 1", &evidence);
            audit.page_has("findings", &evidence);
            if let Some((_, rest)) = evidence.split_once("Private memory takes ") {
                let private = rest.split(" of ").next().unwrap();
                audit.page_has("memory", &format!("Private memory {private}"));
            }
        }
    }
    let curves = audit.views.json.list("memory_curves");
    for curve in curves.iter().take(4) {
        audit.page_has("curves", curve.text("summary"));
    }
    let sizes = Vec::from_iter(curves.iter().filter_map(|it| it.at("fits_bytes").as_u64()));
    let part = audit.views.part("Working set");
    let agrees = sizes
        .iter()
        .any(|it| has(&part, &format!("~{}", bytes(*it))));
    audit.expect(agrees || !part.contains('~'), || {
        format!("{sizes:?} in {part}")
    });
}

fn time(audit: &mut Audit) {
    let (active, parked) = (active_ns(&audit.processes), audit.total("parked_seconds"));
    let [whole, idle] = ["thread_seconds", "seconds.idle"].map(|it| nanos(audit.total(it)));
    let (active_time, parked_time) = (nanos(active), nanos(parked));
    audit.text_has(
        "Time",
        &format!("{active_time} active, of {whole} thread time"),
    );
    audit.text_has("Time", &format!("{idle} idle, {parked_time} parked"));
    if parked > 0 {
        audit.page_has("budget", &format!("joins {parked_time}"));
    }
    for cause in Cause::ALL.into_iter().filter(|it| *it != Cause::Idle) {
        let (key, meaning) = (cause.key(), cause.meaning());
        let ns =
            audit.total(&format!("seconds.{key}")) - if cause == Cause::Futex { parked } else { 0 };
        let figures = format!("{} {}", nanos(ns), percent(ns, active));
        if ns > 0 {
            audit.page_has("budget", &format!("{key} {meaning} {figures}"));
        }
        if ns > active / 100 {
            audit.text_has("Time", &format!("{key} {figures}"));
        }
    }
}

/// The text has room for the largest parts of a split, and the page for all.
fn split(audit: &mut Audit, id: &str, whole: u64, parts: Vec<(String, u64)>) {
    let (largest, text) = (parts.iter().map(|it| it.1).max(), audit.views.part("Time"));
    for (label, ns) in parts.into_iter().filter(|it| it.1 > whole / 50) {
        let share = percent(ns, whole);
        audit.page_has(id, &format!("{} {share}", nanos(ns)));
        if Some(ns) == largest && whole > active_ns(&audit.processes) / 100 && label != "plain" {
            let phrase = format!("{label} {share}");
            audit.expect(has(&text, &phrase), || format!("no {phrase:?} in {text}"));
        }
    }
}

fn splits(audit: &mut Audit) {
    let wakers = Cause::ALL.into_iter().filter(|it| *it != Cause::Idle);
    let wakers = wakers.map(|it| {
        (
            it.key().to_owned(),
            audit.total(&format!("futex_behind.{}", it.key())),
        )
    });
    let held = audit.total("seconds.futex") - audit.total("parked_seconds");
    split(audit, "budget", held, wakers.collect());

    let queued = pagestall_model::Queued::ALL.map(|it| {
        let ns = audit.total(&format!("run_queue_after.{}", it.key()));
        (it.key().replace('_', " "), ns)
    });
    split(
        audit,
        "cpu",
        audit.total("seconds.run_queue"),
        queued.into(),
    );

    // The processes' samples are pooled, so that one with none does not leave a hole.
    let (ran, samples) = (audit.total("seconds.on_cpu"), audit.total("on_cpu_samples"));
    let places = CpuIn::ALL.map(|place| {
        let sampled = audit
            .processes
            .iter()
            .filter(|it| it.at("on_cpu_samples").as_u64() > Some(0));
        let there = |it: &Json| {
            let share =
                it.number(&format!("on_cpu_in.{}", place.key())) / it.total("on_cpu_in").max(1e-9);
            (share * it.number("on_cpu_samples")).round()
        };
        let label = place
            .key()
            .replace("other_", "")
            .replace("page_cache_", "cache ");
        (
            label,
            (ran as f64 * sampled.map(there).sum::<f64>() / samples.max(1) as f64) as u64,
        )
    });
    split(audit, "cpu", ran, places.into());

    let preemptors = audit.views.json.0["preemptors"].as_array().cloned();
    for (index, it) in preemptors
        .unwrap_or_default()
        .into_iter()
        .map(Json)
        .take(4)
        .enumerate()
    {
        let (name, share) = (
            it.text("name"),
            format!("{:.0}%", it.number("share") * 100.0),
        );
        audit.page_has(
            "cpu",
            &format!("{name} {} {share}", units::seconds(it.number("seconds"))),
        );
        if index == 0 && audit.total("seconds.run_queue") > active_ns(&audit.processes) / 100 {
            audit.text_has("Time", &format!("preempted by {name} {share}"));
        }
    }
}

fn activity(audit: &mut Audit) {
    let duration = sum(std::slice::from_ref(&audit.views.json), "window_seconds").unwrap();
    let rate = |amount| units::count(units::share(amount, duration) * 1e9) + "/s";
    for (kind, label) in [("major", "Major"), ("minor", "Minor")] {
        let faults = audit.total(&format!("faults.{kind}"));
        let figures = format!("{} ({})", count(faults), rate(faults));
        audit.text_has("Faults", &format!("{figures} {kind}"));
        audit.page_has("activity", &format!("{label} faults {figures}"));
    }
    for (kind, label) in [("voluntary", "Voluntary"), ("involuntary", "Involuntary")] {
        let switches = audit.total(&format!("context_switches.{kind}"));
        audit.text_has("Switches", &format!("{} {kind}", rate(switches)));
        audit.page_has(
            "activity",
            &format!("{label} switches {} ({})", count(switches), rate(switches)),
        );
    }
    let page = words(
        audit
            .views
            .html
            .split("<section id=\"unknown\"")
            .next()
            .unwrap(),
    );
    for (path, heading, word, on_page) in [
        (
            "page_cache.inserted_bytes",
            "Page cache",
            "inserted",
            "{} into the page cache",
        ),
        (
            "page_cache.evicted_bytes",
            "Page cache",
            "evicted",
            "Evicted from its files {}",
        ),
        (
            "page_cache.refault_bytes",
            "Page cache",
            "refaults",
            "{} of it refaults",
        ),
        (
            "block_io.read_bytes",
            "Block I/O",
            "read",
            "{} read from disk",
        ),
        (
            "block_io.write_bytes",
            "Block I/O",
            "wrote",
            "Written to disk {}",
        ),
    ] {
        let figure = audit.shown(
            &path.replace("write", "read"),
            sum(&audit.processes, path),
            bytes,
        );
        audit.text_has(heading, &format!("{word} {figure}"));
        let phrase = on_page.replace("{}", &figure);
        audit.expect(has(&page, &phrase), || format!("no {phrase:?} in the page"));
    }
    if let timed @ 1.. = audit.total("block_io.latency.count") {
        let requests =
            audit.total("block_io.read_requests") + audit.total("block_io.write_requests");
        let requests = audit.shown("block_io.latency", Some(requests), count);
        let mean =
            units::seconds(audit.total("block_io.latency.seconds") as f64 / 1e9 / timed as f64);
        audit.text_has("Block I/O", &format!("requests {requests}, mean {mean}"));
        audit.page_has(
            "activity",
            &format!("Disk requests {requests}, mean {mean}"),
        );
    }
    if let Some((_, evictors)) = audit.views.section("files").split_once("evicted by ") {
        let first = evictors.split_inclusive('%').next().unwrap();
        audit.text_has("Evicted by", first);
    }
}

/// The text shows one limit. The page must have it too, and the JSON for one of the processes.
fn memory(audit: &mut Audit) {
    let text = audit.views.part("Memory");
    let groups = audit
        .processes
        .iter()
        .map(|it| Json(it.at("memory")["cgroup"].clone()));
    let groups = Vec::from_iter(groups.filter(|it| !it.0.is_null()));
    let size = |group: &Json, key| group.at(key).as_u64();
    let shown = groups.iter().find_map(|group| {
        let (both, shared) = (size(group, "private_bytes")?, size(group, "shared_bytes"));
        let private = bytes(both.saturating_sub(shared.unwrap_or(0)));
        let (in_text, on_page) = match shared {
            None => (
                format!("private and shared {private}"),
                format!("Private and shared memory {private}"),
            ),
            Some(0) => (
                format!("private {private}"),
                format!("Private memory {private}"),
            ),
            Some(shared) => (
                format!("private {private}, shared {}", bytes(shared)),
                format!(
                    "Private memory {private} Shared memory and tmpfs {}",
                    bytes(shared)
                ),
            ),
        };
        let [room, each] = ["cache_room_bytes", "cache_room_per_busy_thread_bytes"]
            .map(|it| bytes(size(group, it).unwrap()));
        has(
            &text,
            &format!("{in_text}, left for cache {room} ({each} per busy thread)"),
        )
        .then(|| (format!("{on_page} Left for page cache {room}"), each))
    });
    audit.expect(shown.is_some() || groups.is_empty(), || {
        format!("no process has {text}")
    });
    if let Some((on_page, each)) = shown {
        let mapped = text
            .split("mapped ")
            .nth(1)
            .unwrap()
            .split(';')
            .next()
            .unwrap();
        audit.page_has("memory", &on_page);
        audit.page_has(
            "memory",
            &format!("{each} Files mapped, summed over processes {mapped}"),
        );
    }
}
