//! The hidden subcommand that makes a report for the daemon's `/report`, within a limit on memory.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use pagestall_model::Span;
use pagestall_view::summary::Summary;
use pagestall_view::{html, json, pprof, text};
use rustix::process::{Resource, Rlimit, nice, setrlimit};

use super::past::{ProcessFilter, Source};
use crate::daemon::{REPORT_MEMORY, ReportFormat};

#[derive(clap::Args)]
pub struct Args {
    record: PathBuf,
    from_ns: u64,
    to_ns: u64,
    format: ReportFormat,
    #[command(flatten)]
    filter: ProcessFilter,
    #[command(flatten)]
    engines: super::engines::Args,
}

pub fn run(args: Args) -> Result<()> {
    super::take_own_name()?;
    nice(10)?;
    // Past the limit an allocation fails and the process aborts, which is not worth a core file.
    for (resource, most) in [(Resource::Data, REPORT_MEMORY), (Resource::Core, 0)] {
        let most = rustix::process::getrlimit(resource)
            .maximum
            .map_or(most, |it| it.min(most));
        setrlimit(
            resource,
            Rlimit {
                current: Some(most),
                maximum: Some(most),
            },
        )?;
    }
    args.engines.install()?;
    let span = Span {
        from: args.from_ns,
        to: args.to_ns,
    };
    let (period, mut look_back) =
        Source::open(&args.record)?.look_back(span, &args.filter.selection())?;
    look_back.is_served = true;
    let summary = Summary::of(&period).looking_back(Some(&look_back));
    let mut output = BufWriter::new(io::stdout().lock());
    match args.format {
        ReportFormat::Html => output.write_all(html::render(&summary)?.as_bytes())?,
        ReportFormat::Text => output.write_all(text::render(&summary).as_bytes())?,
        ReportFormat::Json => json::write(&json::Report(&summary), &mut output)?,
        ReportFormat::Pprof => {
            let stacks = summary.stacks.as_ref().context(
                "the period has no stacks, since no triggered profile was taken in it; choose that of an incident",
            )?;
            pprof::write(&summary, stacks, &mut output)?;
        }
    }
    Ok(output.flush()?)
}
