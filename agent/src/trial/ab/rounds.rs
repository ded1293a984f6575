//! Rounds of trials in alternating order.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::console::Console;
use super::errors::Unfinished;
use super::results::{Entry, Skipped, TrialResult};
use super::settings::Stage;

/// Without `--repeats` there are `MOST` rounds, or as few as `FEWEST` once the stage has taken
/// `TIME_BUDGET`.
const MOST: usize = 5;
const FEWEST: usize = 3;
const TIME_BUDGET: Duration = Duration::from_secs(25);

pub struct Rounds<'a> {
    stage: Stage,
    repeats: Option<usize>,
    start: Instant,
    console: &'a Console,
}

impl<'a> Rounds<'a> {
    /// Starts the progress bar, with a step for each trial of the `entries` and `steps` more.
    pub fn begin(
        stage: Stage,
        repeats: Option<usize>,
        entries: usize,
        steps: usize,
        console: &'a Console,
    ) -> Self {
        console.begin(&stage.name(), steps + repeats.unwrap_or(MOST) * entries);
        Self {
            stage,
            repeats,
            start: Instant::now(),
            console,
        }
    }

    /// Measures each entry once per round. An entry that cannot finish moves to `skipped`.
    pub fn run(
        self,
        entries: &mut Vec<Entry>,
        skipped: &mut Vec<Skipped>,
        mut measure: impl FnMut(&Entry) -> Result<TrialResult>,
    ) -> Result<()> {
        for round in 0..self.repeats.unwrap_or(MOST) {
            if self.repeats.is_none() && round >= FEWEST && self.start.elapsed() > TIME_BUDGET {
                break;
            }
            let mut turns: Vec<_> = entries.iter_mut().collect();
            if round % 2 == 1 {
                turns.reverse();
            }
            for entry in turns {
                (self.console).step(format!("{}, round {}", entry.name(), round + 1));
                match measure(entry) {
                    Ok(record) => entry.trials.push(record),
                    Err(error) => {
                        let reason = error.downcast::<Unfinished>()?.to_string();
                        skipped.push(entry.skipped(self.stage, reason));
                        entry.trials.clear();
                    }
                }
            }
            entries.retain(|entry| !entry.trials.is_empty());
        }
        Ok(())
    }
}
