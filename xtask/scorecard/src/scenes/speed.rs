//! Watches workloads, and takes their speed from what they report themselves.

use pagestall_scenes::Stage;
use pagestall_testkit::json::Json;
use pagestall_testkit::workload::{Gated, Workload};

use crate::fault::Play;

/// Runs the workloads for two seconds, each named "engine", and returns their own reports.
pub fn accounts(stage: &Stage, workloads: impl IntoIterator<Item = Workload>) -> Vec<Json> {
    let engines = Vec::from_iter(
        workloads
            .into_iter()
            .map(|it| it.named("engine").arg("--seconds=2").ready()),
    );
    let watching = stage.attribute().pids(&engines).watch();
    engines.iter().for_each(Gated::go);
    let truths = engines.iter().map(Gated::truth).collect();
    watching.stop();
    truths
}

/// The rate of the counter `key` per second, summed over the workloads.
pub fn speed_of(key: &str, stage: &Stage, workloads: impl IntoIterator<Item = Workload>) -> f64 {
    accounts(stage, workloads)
        .iter()
        .map(|it| it.number(key) / it.number("seconds"))
        .sum()
}

pub fn speed(stage: &Stage, workloads: impl IntoIterator<Item = Workload>) -> f64 {
    speed_of("rounds", stage, workloads)
}

/// The speed of four processes that share one lock file.
pub fn four(stage: &Stage, words: &str) -> f64 {
    speed(
        stage,
        [(); 4].map(|()| Workload::new(words).arg(stage.join("lock"))),
    )
}

/// The speed of one workload, with the extra arguments for the fault or for the control.
pub fn either(play: &Play, words: &str, faulty: &str, control: &str) -> f64 {
    let more = play.pick(faulty, control);
    speed(play, [Workload::new(&format!("{words} {more}"))])
}
