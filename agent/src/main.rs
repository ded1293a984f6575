//! The `pagestall` command.

mod ab;
mod attribute;
mod cli;
mod diagnose;
mod doctor;
mod exporter;
mod host;
mod ledger;
mod model;
mod probe;
mod report;
mod scan;
mod stacks;
mod units;

fn main() -> std::process::ExitCode {
    cli::main()
}
