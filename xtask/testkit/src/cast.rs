//! Several workloads under one run of `attribute`, whose report many tests can share: starting
//! the probes takes seconds under emulation.

use std::collections::BTreeMap;
use std::ops::Index;
use std::time::Instant;

use crate::attribute::Attribute;
use crate::check;
use crate::json::Json;
use crate::procfs::{self, Counts};
use crate::workload::{Gated, Workload};

/// Workloads waiting at their gates, each under its own process name.
pub struct Cast(BTreeMap<&'static str, Gated>);

impl Cast {
    pub fn new(parts: impl IntoIterator<Item = (&'static str, Workload)>) -> Self {
        let ready = |(name, workload): (_, Workload)| (name, workload.named(name).ready());
        Self(parts.into_iter().map(ready).collect())
    }

    pub fn all(&self) -> impl Iterator<Item = &Gated> {
        self.0.values()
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
        self.play_under(Attribute::json().pids(self.all()), script)
    }

    /// With `attribute`'s own options and target. Processes outside the cast are left out.
    pub fn play_under(&self, attribute: Attribute, script: impl FnOnce(&Self)) -> Scene {
        let watching = attribute.watch();
        let before = self.main_threads();
        let start = Instant::now();
        script(self);
        let seconds = start.elapsed().as_secs_f64();
        let mut report = watching.report();
        let after = self.main_threads();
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
            main_threads: [before, after],
            truths: self.0.iter().filter_map(truth).collect(),
        }
    }

    fn main_threads(&self) -> BTreeMap<&'static str, Counts> {
        let counts =
            |(name, part): (&&'static str, &Gated)| Some((*name, procfs::counts(part.pid())?));
        self.0.iter().filter_map(counts).collect()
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
    /// As the window began, and as it ended.
    main_threads: [BTreeMap<&'static str, Counts>; 2],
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

    /// One of the scheduler's counts for a workload, over the whole window. Its own account stops
    /// at its report, after which its main thread still runs, and may wait long for a CPU.
    pub fn scheduled(&self, name: &str, count: &str) -> f64 {
        let run = |whose| self.truth(name).number(&format!("run.{whose}{count}"));
        let [before, after] = self.main_threads.each_ref().map(|all| all[name][count]);
        run("") - run("main_") + after - before
    }

    /// How long a workload's threads ran or were queued in the window.
    pub fn awake(&self, name: &str) -> f64 {
        self.scheduled(name, "on_cpu") + self.scheduled(name, "run_queue")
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
        check::reconciles(report);
    }
}
