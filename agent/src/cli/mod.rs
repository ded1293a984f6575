//! Arguments and wiring, one file per subcommand.

mod output;
mod parse;

use std::process::ExitCode;

use clap::Parser;

/// Tells you why a query engine's threads stall, and proves the fix on the same host.
#[derive(Parser)]
#[command(name = "pagestall", version)]
struct Cli {}

pub fn main() -> ExitCode {
    Cli::parse();
    ExitCode::SUCCESS
}
