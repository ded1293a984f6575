//! Folded stacks, from a live kernel.

mod stacks;

use std::fs;
use std::path::Path;

use crate::support::json::Json;

/// Each stack's frames and seconds.
#[derive(Debug)]
pub struct Folded(pub Vec<(Vec<String>, f64)>);

impl Folded {
    pub fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let stack = |line: &str| {
            let (frames, micros) = line.rsplit_once(' ').unwrap();
            let seconds = micros.parse::<u64>().unwrap() as f64 / 1e6;
            (frames.split(';').map(String::from).collect(), seconds)
        };
        Self(text.lines().map(stack).collect())
    }

    fn through(&self, frame: &str) -> impl Iterator<Item = &(Vec<String>, f64)> {
        let stacks = self.0.iter();
        stacks.filter(move |(frames, _)| frames.iter().any(|name| name == frame))
    }

    pub fn seconds_in(&self, frame: &str) -> f64 {
        self.through(frame).map(|(_, seconds)| seconds).sum()
    }

    #[track_caller]
    pub fn longest_through(&self, frame: &str) -> (&[String], f64) {
        match self.through(frame).max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((frames, seconds)) => (frames, *seconds),
            None => panic!("no {frame} in {self:#?}"),
        }
    }

    /// Cause by cause, but for the rounding of each line to a microsecond.
    #[track_caller]
    pub fn assert_adds_up_to(&self, report: &Json) {
        let processes = report.list("processes");
        let causes = processes[0].at("seconds").as_object().unwrap().keys();
        for cause in causes.filter(|cause| *cause != "on_cpu") {
            let key = format!("seconds.{cause}");
            let ledger: f64 = processes.iter().map(|process| process.number(&key)).sum();
            let stacks = self.seconds_in(cause);
            assert!(
                (stacks - ledger).abs() < 1e-3,
                "{cause}: {stacks} s, not {ledger}"
            );
        }
    }
}
