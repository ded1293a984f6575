//! A light load whose latency matters.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::run::Run;
use crate::sys::{compute_for, cpu_time};

/// Serve a request that takes 40 ms of CPU time, now and then
#[derive(clap::Args)]
pub struct Requests {
    #[arg(long, default_value_t = 400)]
    every_ms: u64,
}

impl Requests {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        run.start()?;
        let (mut rounds, mut serving) = (0, Duration::ZERO);
        for _ in run.rounds(None) {
            let (start, until) = (Instant::now(), cpu_time()? + Duration::from_millis(40));
            while cpu_time()? < until {
                compute_for(Duration::from_micros(100));
            }
            (rounds, serving) = (rounds + 1, serving + start.elapsed());
            sleep(Duration::from_millis(self.every_ms).saturating_sub(start.elapsed()));
        }
        Ok(json!({"rounds": rounds, "serving_seconds": serving.as_secs_f64()}))
    }
}
