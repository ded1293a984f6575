//! `cargo xtask`: builds, tests, benchmarks and packages pagestall.

mod build;
mod ebpf;
mod paths;
mod process;
mod setup;
mod vm;

use std::process::ExitCode;

use clap::Parser;

/// Builds, tests, benchmarks and packages pagestall. Each task installs the tools that it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the eBPF object in agent/bpf
    Ebpf(ebpf::Args),
    /// Run the kernel tests on other kernels, under emulation
    Vm(vm::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Ebpf(args) => ebpf::run(&args),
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
