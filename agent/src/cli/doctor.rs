//! `pagestall doctor`: reports what this host supports.

use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::FalseyValueParser;
use pagestall_view::json;

use super::output::Output;
use crate::observe::doctor;
use crate::observe::probes::{Options, Target, Tuning};

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if `attribute` and `daemon` can run here, else with 1.")]
pub struct Args {
    /// The format of the report
    #[arg(short, long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,

    /// Do not try function probes
    #[arg(long, env = "PAGESTALL_TRACEPOINTS_ONLY", value_parser = FalseyValueParser::new())]
    tracepoints_only: bool,

    #[command(flatten)]
    tuning: Tuning,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let examination = doctor::examine(Options {
        function_probes: !args.tracepoints_only,
        tuning: args.tuning,
        ..Options::detailed(Target::Children)
    });
    let output = Output::open(None)?;
    match args.format {
        Format::Text => output.write(&examination.text()),
        Format::Json => output.write_with(|it| json::write(&examination.json(), it)),
    }?;
    Ok(if examination.can_attribute() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
