//! Stacks, from a live kernel.

mod engines;
mod pprof;
mod stacks;
mod unwinding;

use std::fs;
use std::path::Path;

use crate::support::attribute::Attribute;
use crate::support::files::Scratch;
use crate::support::json::Json;
use crate::support::workload::Workload;

pub struct Pictures {
    pub report: Json,
    pub folded: Folded,
    pub svg: String,
    pub said: String,
}

pub fn pictures(attribute: Attribute, command: &Workload) -> Pictures {
    let scratch = Scratch::new();
    let (folded, svg) = (scratch.join("folded"), scratch.join("flame.svg"));
    let attribute = attribute.args(["--folded"]).args([&folded]);
    let attribute = attribute.args(["--flamegraph"]).args([&svg]);
    let finished = attribute
        .args(["--"])
        .args(command.words())
        .run()
        .expect_code(0);
    Pictures {
        report: Json::parse(&finished.stdout),
        folded: Folded::read(&folded),
        svg: fs::read_to_string(svg).unwrap(),
        said: finished.stderr,
    }
}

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

    /// The time in stacks that have `chain`, outermost first and with nothing between.
    pub fn seconds_in_chain(&self, chain: &[String]) -> f64 {
        let has = |frames: &[String]| frames.windows(chain.len()).any(|part| part == chain);
        self.0.iter().filter(|it| has(&it.0)).map(|it| it.1).sum()
    }

    pub fn seconds(&self) -> f64 {
        self.0.iter().map(|it| it.1).sum()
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
