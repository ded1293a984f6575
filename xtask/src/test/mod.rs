//! `cargo xtask test`: every check of the project, in stages.
//!
//! The tests are built once. Then the stages that measure nothing share the CPUs, and those that do
//! run one at a time. A failed stage stops no other, so that one run shows all that is wrong.

mod chart;
mod cross;
mod install;
pub mod kubernetes;
mod lint;
mod package;
mod stage;
mod suites;

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::stage::{Lane, Stage};
use self::suites::{CORPUS, Suites};
use crate::results::Results;
use crate::{interrupt, paths};

const SLOWEST_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Run only these stages
    #[arg(value_delimiter = ',', value_name = "STAGE")]
    only: Vec<Stage>,
    /// Also run the slow stages
    #[arg(long)]
    full: bool,
    /// Leave these stages out
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "STAGE",
        hide_possible_values = true
    )]
    skip: Vec<Stage>,
    /// In the stages that have tests, run only tests whose names contain this
    #[arg(
        long,
        value_name = "WORD",
        default_value = "",
        hide_default_value = true
    )]
    filter: String,
}

struct Outcome {
    name: String,
    seconds: u64,
    tests: Results,
    result: Result<()>,
}

impl Outcome {
    fn of(name: String, check: impl FnOnce(&mut Results) -> Result<()>) -> Self {
        let (started, mut tests) = (Instant::now(), Results::default());
        let result = interrupt::check().and_then(|()| {
            eprintln!("\n==> {name}");
            check(&mut tests).inspect_err(|error| eprintln!("error: {error:#}"))
        });
        let seconds = started.elapsed().as_secs();
        Self {
            name,
            seconds,
            tests,
            result,
        }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let mut stages = Stage::value_variants().to_vec();
    stages.retain(|stage| match &args.only[..] {
        _ if args.skip.contains(stage) => false,
        [] => args.full || !stage.needs_full(),
        only => only.contains(stage),
    });
    // Outside data is optional. A stage that is asked for by name fails without it.
    let lacks_corpus = args.only.is_empty() && paths::from_env(CORPUS).is_none();
    let not_run = stages
        .extract_if(.., |it| lacks_corpus && *it == Stage::Corpus)
        .next();
    ensure!(!stages.is_empty(), "--skip leaves no stage to run");

    let (started, filter) = (Instant::now(), &*args.filter);
    let (mut outcomes, mut suites) = (Vec::new(), None);
    if stages.iter().any(|it| it.needs_suites()) {
        let build = |_: &mut _| Suites::build(filter).map(|built| suites = Some(built));
        outcomes.push(Outcome::of("build".to_owned(), build));
    }
    let run_lane = |lane| {
        let run =
            |it: &Stage| Outcome::of(it.name(), |tests| it.check(suites.as_ref(), filter, tests));
        Vec::from_iter(stages.iter().filter(|it| it.lane() == lane).map(run))
    };
    thread::scope(|scope| {
        let background = scope.spawn(|| {
            // SAFETY: it touches no memory. On Linux it holds for this thread and what that starts.
            unsafe { libc::nice(19) };
            run_lane(Lane::Background)
        });
        outcomes.extend(run_lane(Lane::Shared));
        outcomes.extend(background.join().expect("a stage panicked"));
    });
    outcomes.extend(run_lane(Lane::Alone));
    interrupt::check()?;

    let tests = sum_up(&outcomes, started.elapsed().as_secs());
    if let Some(stage) = not_run {
        eprintln!("\nNOT RUN: {}, since {CORPUS} is not set", stage.name());
    }
    let failed = outcomes.iter().filter(|it| it.result.is_err());
    let failed = Vec::from_iter(failed.map(|it| &*it.name));
    ensure!(
        failed.is_empty(),
        "these stages failed: {}",
        failed.join(" ")
    );
    tests.ensure_matched(filter)
}

/// With the errors again, since the end of a long log is often all that is shown.
fn sum_up(outcomes: &[Outcome], seconds: u64) -> Results {
    let mut all = Results::default();
    for Outcome { name, tests, .. } in outcomes {
        all.add(tests, &format!("{name:<12} "));
    }
    all.times.sort_by(|a, b| b.0.total_cmp(&a.0));
    if !all.times.is_empty() {
        eprintln!("\nThe slowest tests:");
    }
    for (seconds, name) in all.times.iter().take(SLOWEST_SHOWN) {
        eprintln!("{seconds:>7.1} s  {name}");
    }
    for Outcome { name, result, .. } in outcomes {
        if let Err(error) = result {
            eprintln!("\n{name}: {error:#}");
        }
    }
    eprintln!();
    for Outcome {
        name,
        seconds,
        tests,
        result,
    } in outcomes
    {
        let verdict = if result.is_ok() { "ok" } else { "FAILED" };
        let count = match tests.passed + tests.failed {
            0 => String::new(),
            count => format!("{count:>6} tests"),
        };
        eprintln!("{name:<12} {verdict:<6} {seconds:>5} s{count}");
    }
    eprintln!("{:<19} {seconds:>5} s", "in all");
    eprintln!("\n{} passed, {} failed", all.passed, all.failed);
    all
}
