//! `cargo xtask`: builds, tests, benchmarks and packages pagestall.

mod anonymous;
mod bench;
mod build;
mod chart;
mod demo;
mod ebpf;
mod interrupt;
mod manifests;
mod package;
mod paths;
mod process;
mod record;
mod recording;
mod results;
mod scorecard;
mod scratch;
mod setup;
mod test;
mod vm;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Builds, tests, benchmarks and packages pagestall. Each task installs the tools that it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Make a scan collapse, diagnose it, and prove the fix
    Demo(demo::Args),
    /// Run the checks
    Test(test::Args),
    /// Rebuild the eBPF object in agent/bpf
    Ebpf(ebpf::Args),
    /// Run the kernel tests on other kernels, under emulation
    Vm(vm::Args),
    /// Play scenes again, and keep their saved files
    Record(record::Args),
    /// Play faults in real engines beside their controls, and score the findings
    Scorecard(scorecard::Args),
    /// Measure costs and speeds beside their peers, or soak the daemon
    Bench(bench::Args),
    /// Make a static binary, a .deb, an RPM and an image in target/dist
    Package,
    /// Generate the plain Kubernetes manifests from the Helm chart
    Manifests,
    /// The part of the stage `kubernetes` that runs in namespaces of its own
    #[command(hide = true)]
    Cluster { dir: PathBuf },
}

fn main() -> ExitCode {
    interrupt::catch();
    let result = match Task::parse() {
        Task::Demo(args) => demo::run(&args),
        Task::Test(args) => test::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Package => package::run(),
        Task::Manifests => manifests::write(),
        Task::Cluster { dir } => test::kubernetes::in_namespaces(&dir),
        Task::Ebpf(args) => ebpf::run(&args),
        Task::Record(args) => record::run(&args),
        Task::Scorecard(args) => scorecard::run(&args),
        Task::Vm(args) => vm::run(&args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
