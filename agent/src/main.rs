//! The `pagestall` command.

mod ab;
mod cli;
mod host;
mod ledger;
mod model;
mod report;
mod scan;
mod stacks;
mod units;

fn main() -> std::process::ExitCode {
    cli::main()
}
