//! Works and waits at the end of a known chain of calls.

use std::hint::black_box;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::run::Run;

/// Twenty calls deep: spin, sleep three units in three_parts, and one in one_part
#[derive(clap::Args)]
pub struct Calls {
    #[arg(long)]
    count: Option<u64>,
    #[arg(long, default_value_t = 3000)]
    unit_micros: u64,
    #[arg(long, default_value_t = 0)]
    spin_micros: u64,
}

macro_rules! chain {
    ($name:ident $next:ident $($rest:ident)*) => {
        #[inline(never)]
        fn $name(calls: &Calls, run: &mut Run) -> Result<Value> {
            black_box($next(calls, run))
        }
        chain!($next $($rest)*);
    };
    ($last:ident) => {};
}

chain!(
    link_1 link_2 link_3 link_4 link_5 link_6 link_7 link_8 link_9 link_10
    link_11 link_12 link_13 link_14 link_15 link_16 link_17 link_18 link_19 link_20
);

impl Calls {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        black_box(link_1(&self, run))
    }
}

/// The gate is in here too.
#[inline(never)]
fn link_20(calls: &Calls, run: &mut Run) -> Result<Value> {
    run.start()?;
    let (unit, mut waited) = (
        Duration::from_micros(calls.unit_micros),
        [Duration::ZERO; 2],
    );
    for _ in run.rounds(calls.count) {
        spin(Duration::from_micros(calls.spin_micros));
        let start = Instant::now();
        three_parts(unit);
        let middle = Instant::now();
        one_part(unit);
        waited = [waited[0] + (middle - start), waited[1] + middle.elapsed()];
    }
    let [three, one] = waited.map(|it| it.as_secs_f64());
    Ok(json!({"three_parts_seconds": three, "one_part_seconds": one}))
}

#[inline(never)]
fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

// These two sleep with equal registers, so only their stacks tell them apart.
#[inline(never)]
fn three_parts(unit: Duration) {
    sleep(unit + unit + unit);
    black_box(());
}

#[inline(never)]
fn one_part(unit: Duration) {
    sleep(unit);
    black_box(());
}
