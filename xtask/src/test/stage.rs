//! The stages of the checks: what each one runs, and when.

use anyhow::Result;
use clap::{Parser, ValueEnum};

use super::suites::{self, Suites};
use super::{chart, cross, install, kubernetes, lint, package};
use crate::process::all;
use crate::results::Results;
use crate::{ebpf, scorecard, vm};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Stage {
    /// Each crate's own tests, and the scorecard's saved scenes
    Unit,
    /// The rules and views, on saved scenes
    Replay,
    /// The real binary and the reader crate, without root
    Unprivileged,
    /// Where PAGESTALL_ARROW_TESTING is set: Apache Arrow's integration files
    Corpus,
    /// Linux 6.1 takes every program, and one ledger adds up there
    Guest,
    /// rustfmt and clippy
    Lint,
    /// The committed eBPF object is current, and its source builds
    Ebpf,
    /// ruff, mypy, shellcheck, ESLint and tsc
    Scripts,
    /// The Helm chart renders as its values say, and the plain manifests are current
    Chart,
    /// rustdoc without warnings, and its examples
    Doc,
    /// The probes against this kernel's own figures, as root
    Live,
    /// With --full: the live tests that wait for timers or run real engines
    Slow,
    /// With --full: the linters of C, Go and Java, on the programs that tests build
    Programs,
    /// With --full: the replay tests' scenes, played afresh
    Scenes,
    /// With --full: the scorecard, played afresh
    Scorecard,
    /// With --full: every pass in both guests
    Guests,
    /// With --full: `cargo install` from the checkout, Git and the packaged crates
    Install,
    /// With --full: the object store, by its conformance suite and under DataFusion
    Datafusion,
    /// With --full: the agent compiles and links for arm64
    Aarch64,
    /// With --full: the .deb and its unit, the RPM, the image, and the manifests' schemas
    Package,
    /// With --full: the chart on a real node, from a stalled pod to an alert and its report
    Kubernetes,
}

/// The first two lanes run side by side, and the last when they have ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// Tests that can share the machine.
    Shared,
    /// Checks of the source, which take only the CPU time that those leave.
    Background,
    /// Stages that measure the machine, or fill it.
    Alone,
}

impl Stage {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn needs_full(self) -> bool {
        self.lane() == Lane::Alone && self != Self::Live
    }

    pub fn lane(self) -> Lane {
        match self {
            Self::Unit | Self::Replay | Self::Unprivileged | Self::Corpus | Self::Guest => {
                Lane::Shared
            }
            Self::Lint | Self::Ebpf | Self::Scripts | Self::Chart | Self::Doc => Lane::Background,
            _ => Lane::Alone,
        }
    }

    /// Whether it runs the workspace's test programs.
    pub fn needs_suites(self) -> bool {
        self.lane() == Lane::Shared || matches!(self, Self::Live | Self::Slow | Self::Scenes)
    }

    pub fn check(self, suites: Option<&Suites>, filter: &str, results: &mut Results) -> Result<()> {
        let suites = || suites.ok_or_else(|| anyhow::anyhow!("the tests were not built"));
        let vm = |flags: &[&str], results: &mut Results| {
            let words = ["vm"].iter().chain(flags).copied().chain(["--", filter]);
            vm::test(&vm::Args::parse_from(words), results)
        };
        match self {
            Self::Unit => suites()?.unit(results),
            Self::Replay => suites()?.replay(results),
            Self::Unprivileged => suites()?.unprivileged(results),
            Self::Corpus => suites()?.corpus(results),
            // The kernel that is least like a host of today.
            Self::Guest => vm(&["--kernel=6.1", "--pass=smoke"], results),
            Self::Lint => lint::rust(),
            Self::Ebpf => ebpf::check(),
            Self::Scripts => lint::scripts(),
            Self::Chart => chart::check(),
            Self::Doc => all([lint::rustdoc(), suites::doctests(filter, results)]),
            Self::Live => suites()?.live(results),
            Self::Slow => suites()?.slow(results),
            Self::Programs => lint::programs(),
            Self::Scenes => all([suites()?.scenes(results), vm(&["--scenes=live"], results)]),
            Self::Scorecard => scorecard::play(filter, "--runs=1", results),
            Self::Guests => vm(&[], results),
            Self::Install => install::check(),
            Self::Datafusion => suites::datafusion(filter, results),
            Self::Aarch64 => cross::check(),
            Self::Package => package::check(),
            Self::Kubernetes => kubernetes::check(),
        }
    }
}
