//! Every check of the project, in stages.

mod cross;
mod install;
mod lint;
mod package;
mod suites;

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::{ebpf, interrupt, vm};

#[derive(clap::Args)]
pub struct Args {
    /// Run only these stages
    #[arg(value_delimiter = ',', value_name = "STAGE")]
    only: Vec<Stage>,
    /// Also run the slow stages: scenes, guests, datafusion, aarch64 and package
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
    #[arg(long, value_name = "WORD")]
    filter: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Stage {
    /// Unit tests and doctests
    Unit,
    /// The real binary: on saved windows, and on this kernel as root
    Integration,
    /// The tests that need a machine of their own, in one emulated guest
    Guest,
    /// `cargo install` from Git and from the packaged crates, and the reader by itself
    Install,
    /// The committed eBPF object is current, and its source builds
    Ebpf,
    /// rustfmt and clippy
    Lint,
    /// ruff, mypy and shellcheck
    Scripts,
    /// rustdoc, without warnings
    Doc,
    /// With --full: the replay tests' scenes, played afresh
    Scenes,
    /// With --full: the other passes in guests
    Guests,
    /// With --full: the object store, by its conformance suite and under DataFusion
    Datafusion,
    /// With --full: the agent compiles and links for arm64
    Aarch64,
    /// With --full: the .deb, its unit and the Kubernetes manifests
    Package,
}

impl Stage {
    fn is_slow(self) -> bool {
        matches!(
            self,
            Self::Scenes | Self::Guests | Self::Datafusion | Self::Aarch64 | Self::Package
        )
    }

    /// Whether it measures nothing, and so can take the core that one guest leaves.
    fn is_static(self) -> bool {
        matches!(
            self,
            Self::Install | Self::Ebpf | Self::Lint | Self::Scripts | Self::Doc
        )
    }

    fn check(self, filter: Option<&str>) -> Result<()> {
        let vm = |flags: &[&str]| {
            let words = ["vm"].iter().chain(flags).copied().chain(filter);
            vm::run(&vm::Args::parse_from(words))
        };
        let [kernel, pass] = vm::FIRST_PASS;
        match self {
            Self::Unit => suites::unit(filter),
            Self::Integration => suites::integration(filter),
            Self::Guest => vm(&["--kernel", kernel, "--pass", pass]),
            Self::Install => install::check(),
            Self::Ebpf => ebpf::check(),
            Self::Lint => lint::rust(),
            Self::Scripts => lint::scripts(),
            Self::Doc => lint::rustdoc(),
            Self::Scenes => all([suites::scenes(filter), vm(&["--scenes=live"])]),
            Self::Guests => vm(&["--rest"]),
            Self::Datafusion => suites::datafusion(filter),
            Self::Aarch64 => cross::check(),
            Self::Package => package::check(),
        }
    }

    fn run(self, filter: Option<&str>) -> Outcome {
        let name = format!("{self:?}").to_lowercase();
        let started = Instant::now();
        let result = interrupt::check().and_then(|()| {
            eprintln!("\n==> {name}");
            self.check(filter)
                .inspect_err(|error| eprintln!("error: {error:#}"))
        });
        Outcome {
            name,
            seconds: started.elapsed().as_secs(),
            result,
        }
    }
}

struct Outcome {
    name: String,
    seconds: u64,
    result: Result<()>,
}

/// Goes on after a failed stage, so that one run shows all that is wrong.
pub fn run(args: &Args) -> Result<()> {
    let mut stages = Stage::value_variants().to_vec();
    stages.retain(|stage| match &args.only[..] {
        _ if args.skip.contains(stage) => false,
        [] => args.full || !stage.is_slow(),
        only => only.contains(stage),
    });
    ensure!(!stages.is_empty(), "--skip leaves no stage to run");
    let (started, filter) = (Instant::now(), args.filter.as_deref());
    let has_guest = stages.contains(&Stage::Guest);
    let aside = Vec::from_iter(stages.extract_if(.., |stage| has_guest && stage.is_static()));
    let mut outcomes = Vec::new();
    for stage in stages {
        let beside = if stage == Stage::Guest {
            &aside[..]
        } else {
            &[]
        };
        thread::scope(|scope| {
            let others = scope.spawn(|| in_spare_time(beside));
            outcomes.push(stage.run(filter));
            outcomes.extend(others.join().expect("a stage panicked"));
        });
    }
    interrupt::check()?;
    sum_up(&outcomes, started.elapsed().as_secs())
}

fn in_spare_time(stages: &[Stage]) -> Vec<Outcome> {
    // SAFETY: it touches no memory. On Linux it holds for this thread and what that starts.
    unsafe { libc::nice(19) };
    stages.iter().map(|stage| stage.run(None)).collect()
}

/// With the errors again, since the end of a long log is often all that is shown.
fn sum_up(outcomes: &[Outcome], seconds: u64) -> Result<()> {
    let mut failed = Vec::new();
    for Outcome { name, result, .. } in outcomes {
        if let Err(error) = result {
            eprintln!("\n{name}: {error:#}");
            failed.push(name.as_str());
        }
    }
    eprintln!();
    for outcome in outcomes {
        let verdict = if outcome.result.is_ok() {
            "ok"
        } else {
            "FAILED"
        };
        eprintln!("{:<12} {verdict:<6} {:>5} s", outcome.name, outcome.seconds);
    }
    eprintln!("{:<19} {seconds:>5} s", "in all");
    ensure!(
        failed.is_empty(),
        "some stages failed; rerun them with `cargo xtask test {}`",
        failed.join(" ")
    );
    Ok(())
}

/// Fails with every error among checks that have all run.
fn all(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = results.into_iter().filter_map(Result::err);
    let errors: Vec<_> = errors.map(|error| format!("{error:#}")).collect();
    ensure!(errors.is_empty(), errors.join("\n"));
    Ok(())
}
