//! The daemon's metrics and its record agree with `attribute`, on any number of processes.

use std::path::{Path, PathBuf};
use std::time::Instant;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{near, sum, within};
use pagestall_testkit::commands::json_of;
use pagestall_testkit::daemon::Daemon;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::wait_for;
use pagestall_testkit::saved::report;
use pagestall_testkit::workload::{Gated, Workload};
use pagestall_testkit::{env, serial};
use serde_json::Value;

use super::record::{recording, wait_until_risen};

const FOR_EVER_MICROS: u64 = 600_000_000;

/// A recording daemon that takes no triggered profile, so that all it says is its own measurement.
struct Watch {
    daemon: Daemon,
    folder: PathBuf,
}

impl Watch {
    fn new(scratch: &Scratch) -> Self {
        let (mut command, folder) = (env::pagestall(), scratch.join("record"));
        command.env("PAGESTALL_NO_CLOSER_LOOKS", "1");
        let daemon = recording(command, &folder);
        Self { daemon, folder }
    }

    fn wait_for_windows(&self, count: u32) {
        wait_until_risen(&self.daemon, "record_ticks_total", count.into());
    }

    fn recorded(&self, cgroup: &Cgroup) -> Json {
        json_of(report(&self.folder).args(["--cgroup", cgroup.path()]))
    }
}

fn crowd(flags: &str, lock: &Path) -> Workload {
    Workload::new(&format!("crowd {flags} --lock")).arg(lock)
}

/// Returns once a process called "holder" has the lock, which it never releases.
fn hold_for_ever(lock: &Path) -> Gated {
    let holder = Workload::new(&format!("held flock --inside-micros {FOR_EVER_MICROS}"));
    let holder = holder.arg(lock).named("holder").start();
    let is_held = || std::fs::File::open(lock).ok()?.try_lock().err();
    wait_for("the lock to be taken", is_held);
    holder
}

#[test]
fn a_hang_is_an_incident_while_it_lasts_with_its_object_and_holder() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let cgroups = [(); 3].map(|()| Cgroup::memory(None));
    let (watch, lock) = (Watch::new(&scratch), scratch.join("lock"));
    let _holder = hold_for_ever(&lock);
    let in_mutex = format!("held pthread --threads 4 --inside-micros {FOR_EVER_MICROS}");
    let hangs = [
        (crowd("--workers 7", &lock), 7.0, "file_lock"),
        (Workload::new(&in_mutex), 3.0, "mutex"),
        // Its idle main thread must not be counted with the blocked one.
        (
            Workload::new("log --threads 1 --line-kib 128 --reader-ms 600000"),
            1.0,
            "pipe",
        ),
    ];
    let hangs = hangs.into_iter().zip(&cgroups);
    let hangs = Vec::from_iter(hangs.map(|((load, threads, reason), cgroup)| {
        (load.inside(cgroup).start(), cgroup, threads, reason)
    }));
    let began = Instant::now();
    watch.wait_for_windows(3);

    let metrics = watch.daemon.scrape();
    for (_, cgroup, threads, reason) in &hangs {
        let labels = [("cgroup", cgroup.path()), ("reason", reason)];
        assert!(metrics.has("finding_reason", &labels), "{reason}");
        let past = watch.recorded(cgroup);
        let incident = past.entry("incidents", "reason", *reason);
        let (subject, culprit) = (incident.text("subject"), &incident.at("culprit")["name"]);
        match *reason {
            "file_lock" => assert!(Path::new(subject) == lock && culprit == "holder"),
            "pipe" => assert!(subject.starts_with("pipe:[") && culprit == "reader"),
            _ => assert!(subject.starts_with("0x") && culprit.is_null()),
        }
        // At least the last of the three windows lies wholly within the hang.
        let most = threads * (began.elapsed().as_secs_f64() + 1.0);
        within(reason, incident.number("seconds_lost"), *threads..most);
    }
}

/// A load that hangs has to be killed at its end, which is a finding too.
fn first_stall(report: &Json, list: &str) -> Option<Json> {
    let mut all = report.list(list).into_iter();
    all.find(|it| it.text("kind") != "killed")
}

/// What identifies the first stall of a report, if it has one.
fn first_finding(report: &Json, list: &str) -> Option<[Value; 4]> {
    let first = first_stall(report, list)?;
    let [kind, reason, subject] = ["kind", "reason", "subject"].map(|key| first.at(key).clone());
    // Only a triggered profile names the files that were read.
    let subject = if kind == "page_cache_thrash" {
        Value::Null
    } else {
        subject
    };
    Some([kind, reason, subject, first.at("culprit")["name"].clone()])
}

fn workers(report: &Json) -> Vec<Json> {
    let mut all = report.list("processes");
    all.retain(|it| it.text("name") == "worker");
    all
}

#[test]
#[ignore = "waits for a timer: cargo xtask test slow"]
fn the_same_loads_give_the_same_finding_and_totals_as_under_attribute() {
    let (_turn, files) = (serial(), Scratch::new());
    let (held, free, data) = (
        files.join("held"),
        files.join("free"),
        files.cold_file("data", 96),
    );
    let _holder = hold_for_ever(&held);
    let (lock, thrash) = (Some("lock_contention"), Some("page_cache_thrash"));
    let light = "crowd --workers 2000 --compute-micros 50 --sleep-micros 500000";
    for (name, load, limit_mib, kind) in [
        ("a hang", crowd("--workers 7", &held), None, lock),
        (
            "a thrash",
            Workload::new("scan").arg(data).named("worker"),
            Some(48),
            thrash,
        ),
        (
            "40 short-lived",
            crowd("--workers 40 --turns 1 --sleep-micros 5000", &free),
            None,
            lock,
        ),
        (
            "100 long-lived",
            crowd("--workers 100 --sleep-micros 2000", &free),
            None,
            lock,
        ),
        (
            "2,000 long-lived",
            crowd("--workers 2000 --sleep-micros 2000", &free),
            None,
            lock,
        ),
        ("2,000 light", Workload::new(light), None, None),
    ] {
        let (scratch, cgroup) = (Scratch::new(), Cgroup::memory(limit_mib));
        let watch = Watch::new(&scratch);
        let live = Attribute::json().args(["--cgroup", cgroup.path()]).watch();
        let load = load.inside(&cgroup).start();
        watch.wait_for_windows(5);
        let during = watch.daemon.scrape();
        load.stop();
        drop(load);
        let live = live.report();
        watch.wait_for_windows(2);
        let (past, after) = (watch.recorded(&cgroup), watch.daemon.scrape());

        let wanted = first_finding(&live, "findings");
        assert_eq!(
            wanted.as_ref().and_then(|it| it[0].as_str()),
            kind,
            "{name}"
        );
        assert_eq!(first_finding(&past, "findings"), wanted, "{name}");
        assert_eq!(first_finding(&past, "incidents"), wanted, "{name}");
        let group = [("cgroup", cgroup.path()), ("name", "worker")];
        let mut current = during.select("finding_lost_threads", &group);
        current.sort_by(|a, b| b.1.total_cmp(&a.1));
        assert_eq!(
            current.first().map(|it| it.0["kind"].as_str()),
            kind,
            "{name}"
        );
        if kind.is_some() {
            let lost = |it| first_stall(it, "findings").unwrap().number("seconds_lost");
            let [past, live] = [&past, &live].map(lost);
            near(&format!("{name}: seconds lost"), past, live, 5.0);
        }

        let (past, live) = (workers(&past), workers(&live));
        let agree = |path: &str, exported: f64| {
            let truth = sum(&live, path);
            near(
                &format!("{name}: recorded {path}"),
                sum(&past, path),
                truth,
                5.0,
            );
            near(&format!("{name}: exported {path}"), exported, truth, 5.0);
        };
        agree("thread_seconds", after.sum("thread_seconds_total", &group));
        let active = sum(&live, "thread_seconds") - sum(&live, "seconds.idle");
        for (labels, exported) in after.select("thread_seconds_total", &group) {
            let path = format!("seconds.{}", labels["cause"]);
            if sum(&live, &path) > active / 20.0 {
                agree(&path, exported);
            }
        }
        let [past, live] = [&past, &live].map(|it| sum(it, "process_count"));
        near(&format!("{name}: processes"), past, live, 5.0);
    }
}
