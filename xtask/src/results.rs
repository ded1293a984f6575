//! What test programs printed about how their tests went.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::process::describe;
use crate::{interrupt, recording};

/// Has a test program print each test's time. Stable Rust allows it only under [`UNSTABLE`].
pub const REPORT_TIME: [&str; 2] = ["-Zunstable-options", "--report-time"];
pub const UNSTABLE: (&str, &str) = ("RUSTC_BOOTSTRAP", "1");

/// Enough of a panic's message to know it by. Some go on with a whole report.
const MESSAGE_CHARACTERS: usize = 300;

#[derive(Default)]
pub struct Results {
    pub passed: usize,
    pub failed: usize,
    /// Each test's seconds and name.
    pub times: Vec<(f64, String)>,
    /// Each panic's test, place and message, on lines that each begin with a line break.
    pub panics: String,
    message_is_next: bool,
}

impl Results {
    /// Runs tests, relays what they print, and keeps any file that they record. If they fail, the
    /// error has each one's message.
    pub fn run(&mut self, tests: &mut Command) -> Result<()> {
        let spawned = tests.stdout(Stdio::piped()).spawn();
        let mut child = spawned.with_context(|| format!("cannot start `{}`", describe(tests)))?;
        let mut own = Self::default();
        for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            if !recording::keep(&line)? {
                println!("{line}");
                own.read(&line);
            }
        }
        let status = child.wait()?;
        self.add(&own, "");
        interrupt::check()?;
        ensure!(
            status.success(),
            "`{}` failed ({status}){}",
            describe(tests),
            own.panics
        );
        Ok(())
    }

    pub fn read(&mut self, line: &str) {
        let panicked = line.starts_with("thread '") && line.contains(" panicked at ");
        if panicked || self.message_is_next {
            self.panics += "\n    ";
            self.panics.extend(line.chars().take(MESSAGE_CHARACTERS));
        }
        self.message_is_next = panicked;
        self.times.extend(time(line));
        if let Some([passed, failed]) = counts(line) {
            self.passed += passed;
            self.failed += failed;
        }
    }

    /// `label` goes before the names of `other`'s tests.
    pub fn add(&mut self, other: &Self, label: &str) {
        self.passed += other.passed;
        self.failed += other.failed;
        let labelled = |(seconds, name): &(f64, String)| (*seconds, format!("{label}{name}"));
        self.times.extend(other.times.iter().map(labelled));
    }

    /// Fails if there was a filter, and it picked no test.
    pub fn ensure_matched(&self, filter: &str) -> Result<()> {
        ensure!(
            filter.is_empty() || self.passed + self.failed > 0,
            "no test of this task has {filter:?} in its name"
        );
        Ok(())
    }
}

/// From "test NAME ... ok <1.250s>".
fn time(line: &str) -> Option<(f64, String)> {
    let (name, outcome) = line.strip_prefix("test ")?.split_once(" ... ")?;
    let seconds = outcome.strip_suffix("s>")?.rsplit_once('<')?.1;
    Some((seconds.parse().ok()?, name.to_owned()))
}

/// From "test result: ok. 6 passed; 0 failed; …".
fn counts(line: &str) -> Option<[usize; 2]> {
    let words = Vec::from_iter(line.split(' '));
    match words[..] {
        ["test", "result:", _, passed, "passed;", failed, ..] => {
            Some([passed.parse().ok()?, failed.parse().ok()?])
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results(output: &str) -> Results {
        let mut results = Results::default();
        output.lines().for_each(|line| results.read(line));
        results
    }

    #[test]
    fn a_failure_is_kept_with_its_message_and_every_test_with_its_time() {
        let both = results(
            "test a ... FAILED <0.500s>\nthread 'a' (7) panicked at a.rs:1:2:\n3 against 4\nnote: more\n\
             test result: FAILED. 5 passed; 1 failed; 0 ignored\n\
             test b::c ... ok <12.250s>\ntest d ... ignored, slow\ntest result: ok. 1 passed; 0 failed;",
        );
        assert_eq!(
            both.panics,
            "\n    thread 'a' (7) panicked at a.rs:1:2:\n    3 against 4"
        );
        assert_eq!((both.passed, both.failed), (6, 1));
        assert_eq!(
            both.times,
            [(0.5, "a".to_owned()), (12.25, "b::c".to_owned())]
        );
    }

    #[test]
    fn a_filter_must_pick_a_test_in_some_program() {
        let mut all = results("test result: ok. 0 passed; 0 failed; 9 filtered out");
        assert!(all.ensure_matched("word").is_err() && all.ensure_matched("").is_ok());
        all.add(&results("test result: ok. 1 passed; 0 failed;"), "");
        all.ensure_matched("word").unwrap();
    }
}
