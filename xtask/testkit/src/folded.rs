//! Stacks, from folded lines or from a profile as the real `pprof` reads it.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::json::Json;
use crate::process::run;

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

pub fn pprof(profile: &Path, flags: &[&str]) -> String {
    let mut pprof = Command::new("pprof");
    let finished = run(pprof.args(flags).arg("-unit=ns").arg(profile)).expect_code(0);
    finished.stdout
}

/// The stacks that have time of the kind `index`, outermost first.
pub fn traces(profile: &Path, index: &str) -> Folded {
    let text = pprof(profile, &["-traces", &format!("-sample_index={index}")]);
    let trace = |text: &str| {
        let mut lines = text
            .lines()
            .skip(1)
            .skip_while(|line| !line.contains("ns   "));
        let (ns, innermost) = lines.next()?.split_once("ns   ")?;
        let mut frames = Vec::from_iter(
            [innermost]
                .into_iter()
                .chain(lines)
                .map(|it| it.trim().to_owned()),
        );
        frames.reverse();
        Some((frames, ns.trim().parse::<f64>().unwrap() / 1e9))
    };
    Folded(text.split("-----------+").filter_map(trace).collect())
}
