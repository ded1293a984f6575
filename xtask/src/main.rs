//! `cargo xtask`: builds, tests, benchmarks and packages pagestall.

mod ebpf;
mod paths;
mod process;
mod setup;

use std::process::ExitCode;

use clap::Parser;

/// Builds, tests, benchmarks and packages pagestall. Each task installs the tools that it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the eBPF object in agent/bpf
    Ebpf(ebpf::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Ebpf(args) => ebpf::run(&args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
