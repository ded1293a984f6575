//! Several workloads under one run of `attribute`, whose report many tests can share: starting
//! the probes takes seconds under emulation.

use std::collections::BTreeMap;
use std::ops::Index;
use std::time::Instant;

use super::attribute::Attribute;
use super::check;
use super::json::Json;
use super::workload::{Gated, Workload};

/// Workloads waiting at their gates, each under its own process name.
pub struct Cast(BTreeMap<&'static str, Gated>);

impl Cast {
    pub fn new(parts: impl IntoIterator<Item = (&'static str, Workload)>) -> Self {
        let ready = |(name, workload): (_, Workload)| (name, workload.named(name).ready());
        Self(parts.into_iter().map(ready).collect())
    }

    /// Runs these side by side, to their ends.
    pub fn run(&self, names: &[&str]) {
        names.iter().for_each(|name| self[name].go());
        names.iter().for_each(|name| drop(self[name].truth()));
    }

    /// Keeps these running for as long as `foreground` takes.
    pub fn beside(&self, names: &[&str], foreground: impl FnOnce()) {
        names.iter().for_each(|name| self[name].go());
        foreground();
        self.run(names);
    }

    /// Watches the whole cast, by pid, while `script` directs it.
    pub fn play(&self, script: impl FnOnce(&Self)) -> Scene {
        self.play_under(Attribute::json().pids(self.0.values()), script)
    }

    /// With `attribute`'s own options and target. Processes outside the cast are left out.
    pub fn play_under(&self, attribute: Attribute, script: impl FnOnce(&Self)) -> Scene {
        let watching = attribute.watch();
        let mut awake: BTreeMap<_, _> = self.awake().collect();
        let start = Instant::now();
        script(self);
        let seconds = start.elapsed().as_secs_f64();
        let mut report = watching.report();
        for (name, after) in self.awake() {
            awake.entry(name).and_modify(|time| *time = after - *time);
        }
        let pids: BTreeMap<_, _> = self
            .0
            .iter()
            .map(|(name, part)| (*name, part.pid()))
            .collect();
        let processes = report.0["processes"].as_array_mut().unwrap();
        let listed = processes.len();
        processes.retain(|process| pids.values().any(|pid| process["pid"] == *pid));
        let strangers = listed - processes.len();
        let truth = |(name, part): (&&'static str, &Gated)| {
            let said = part.0.stdout.so_far();
            Some((*name, Json::parse(said.lines().nth(1)?)))
        };
        Scene {
            report,
            seconds,
            strangers,
            pids,
            awake,
            truths: self.0.iter().filter_map(truth).collect(),
        }
    }

    /// Each main thread's seconds running or queued so far, by schedstat; NaN once it is gone.
    fn awake(&self) -> impl Iterator<Item = (&'static str, f64)> {
        self.0.iter().map(|(name, part)| {
            let text = std::fs::read_to_string(format!("/proc/{}/schedstat", part.pid()));
            let ns = text.map_or(f64::NAN, |text| {
                let times = text.split(' ').take(2);
                times.map(|time| time.parse::<f64>().unwrap()).sum()
            });
            (*name, ns / 1e9)
        })
    }
}

impl Index<&str> for Cast {
    type Output = Gated;

    fn index(&self, name: &str) -> &Gated {
        &self.0[name]
    }
}

pub struct Scene {
    pub report: Json,
    /// How long the script took. The window is a little longer.
    pub seconds: f64,
    /// How many processes outside the cast the report had.
    pub strangers: usize,
    pids: BTreeMap<&'static str, u32>,
    awake: BTreeMap<&'static str, f64>,
    truths: BTreeMap<&'static str, Json>,
}

impl Scene {
    pub fn pid(&self, name: &str) -> u32 {
        self.pids[name]
    }

    #[track_caller]
    pub fn process(&self, name: &str) -> Json {
        self.report.entry("processes", "pid", self.pid(name))
    }

    /// Those threads of a process that have one name.
    #[track_caller]
    pub fn threads(&self, name: &str, threads: &str) -> Json {
        self.process(name).entry("threads", "name", threads)
    }

    pub fn truth(&self, name: &str) -> &Json {
        &self.truths[name]
    }

    pub fn kinds(&self, name: &str) -> Vec<String> {
        check::kinds(&self.report, self.pid(name))
    }

    pub fn finds(&self, name: &str, kind: &str) -> bool {
        self.kinds(name).iter().any(|found| found == kind)
    }

    /// Compares a figure of the report with one of the workload's own.
    #[track_caller]
    pub fn agrees(&self, name: &str, figure: &str, truth: &str, percent: f64) {
        let (got, truth) = (
            self.process(name).number(figure),
            self.truth(name).number(truth),
        );
        check::near(&format!("{name} {figure}"), got, truth, percent);
    }

    /// How long a workload with one working thread slept during its run, by the kernel's clocks.
    pub fn asleep(&self, name: &str) -> f64 {
        let truth = self.truth(name);
        truth.number("seconds") - truth.number("awake_seconds")
    }

    /// How long a workload's main thread ran or was queued in the window. Unlike the workload's own
    /// account, that covers its wait for a CPU after the gate and after its report.
    pub fn awake(&self, name: &str) -> f64 {
        self.awake[name]
    }

    /// Checks a workload's whole sleep. schedstat books part of each wake-up as running, so the
    /// error is taken as a share of the run.
    #[track_caller]
    pub fn slept_for(&self, name: &str, seconds: f64) {
        let truth = self.truth(name);
        let run = truth.number("seconds");
        let awake = check::with_steal(truth, run - self.asleep(name), run - seconds);
        println!("{name}: {}", self.process(name).at("seconds"));
        check::near(
            &format!("{name} awake and asleep"),
            awake + seconds,
            run,
            check::timing(5.0),
        );
    }

    /// What holds for every report of a healthy host.
    #[track_caller]
    pub fn is_sound(&self) {
        for name in self.pids.keys() {
            let process = self.process(name);
            assert_eq!(process.text("name"), *name);
            check::adds_up(&process);
        }
        let report = &self.report;
        assert_eq!(report.at("complete"), true, "{}", report.at("losses"));
        let mismatch = report.find("reconciliation", "agrees", false);
        assert!(mismatch.is_none(), "{}", report.at("reconciliation"));
    }
}
