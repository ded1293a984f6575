//! Every check of the project, in stages.

mod cross;
mod install;
mod lint;
mod package;
mod suites;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::{ebpf, interrupt, vm};

#[derive(clap::Args)]
pub struct Args {
    /// Run only these stages
    #[arg(value_delimiter = ',', value_name = "STAGE")]
    only: Vec<Stage>,
    /// Leave these stages out
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "STAGE",
        hide_possible_values = true
    )]
    skip: Vec<Stage>,
    /// In the stages `unit`, `integration` and `guests`, run only tests whose names contain this
    #[arg(long, value_name = "WORD")]
    filter: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Stage {
    /// The committed eBPF object is current, and its source builds
    Ebpf,
    /// rustfmt and clippy
    Lint,
    /// ruff, mypy and shellcheck
    Scripts,
    /// Unit tests and doctests
    Unit,
    /// The real binary on this kernel, as root
    Integration,
    /// rustdoc, without warnings
    Doc,
    /// The kernel tests in emulated guests
    Guests,
    /// `cargo install` from Git and from the packaged crate
    Install,
    /// The agent compiles and links for arm64
    Aarch64,
    /// The .deb, its unit and the Kubernetes manifests
    Package,
}

impl Stage {
    fn run(self, filter: Option<&str>) -> Result<()> {
        match self {
            Self::Ebpf => ebpf::check(),
            Self::Lint => lint::rust(),
            Self::Scripts => lint::scripts(),
            Self::Unit => suites::unit(filter),
            Self::Integration => suites::integration(filter),
            Self::Doc => lint::rustdoc(),
            Self::Guests => vm::run(&vm::Args::parse_from(["vm"].into_iter().chain(filter))),
            Self::Install => install::check(),
            Self::Aarch64 => cross::check(),
            Self::Package => package::check(),
        }
    }
}

/// Goes on after a failed stage, so that one run shows all that is wrong.
pub fn run(args: &Args) -> Result<()> {
    let stages = Stage::value_variants().iter().filter(|stage| {
        (args.only.is_empty() || args.only.contains(stage)) && !args.skip.contains(stage)
    });
    let mut summary = String::new();
    let mut errors = String::new();
    let mut failed = Vec::new();
    for stage in stages {
        let name = format!("{stage:?}").to_lowercase();
        eprintln!("\n==> {name}");
        let started = Instant::now();
        let result = stage.run(args.filter.as_deref());
        interrupt::check()?;
        let verdict = if result.is_ok() { "ok" } else { "FAILED" };
        let seconds = started.elapsed().as_secs();
        summary += &format!("{name:<12} {verdict:<6} {seconds:>5} s\n");
        if let Err(error) = result {
            eprintln!("error: {error:#}");
            errors += &format!("\n{name}: {error:#}\n");
            failed.push(name);
        }
    }
    ensure!(!summary.is_empty(), "--skip leaves no stage to run");
    // Again, since the end of a long log is often all that is shown.
    eprint!("{errors}\n{summary}");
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
