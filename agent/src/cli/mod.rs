//! Arguments and wiring, one file per subcommand.

mod output;
mod parse;
mod read;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Tells you why a query engine's threads stall, and proves the fix on the same host.
#[derive(Parser)]
#[command(name = "pagestall", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Read files with io_uring and O_DIRECT, or with one of its rivals
    Read(read::Args),
}

pub fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let result = match Cli::parse().command {
        Command::Read(args) => read::run(args).map(done),
    };
    result.unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "pagestall: {error:#}");
        ExitCode::FAILURE
    })
}
