//! The options that `attribute` and `report` share: which views to write, and where.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::output::Output;
use crate::model::Period;
use crate::view::summary::{Stacks, Summary};
use crate::view::{flame, folded, html, json, text};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[arg(short, long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,

    /// Write the report to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Also write a flame graph of the time off the CPU
    #[arg(long, value_name = "FILE.svg")]
    flamegraph: Option<PathBuf>,

    /// Also write the same stacks as folded lines, in microseconds
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

pub struct Views {
    format: Format,
    report: Output,
    flamegraph: Option<Output>,
    folded: Option<Output>,
}

impl Args {
    pub fn open(&self) -> Result<Views> {
        let open = |path: Option<&Path>| path.map(|path| Output::open(Some(path))).transpose();
        Ok(Views {
            format: self.format,
            report: Output::open(self.output.as_deref())?,
            flamegraph: open(self.flamegraph.as_deref())?,
            folded: open(self.folded.as_deref())?,
        })
    }
}

impl Views {
    pub fn outputs(&self) -> impl Iterator<Item = &Output> {
        [&self.report].into_iter().chain(self.pictures())
    }

    fn pictures(&self) -> impl Iterator<Item = &Output> {
        self.flamegraph.iter().chain(&self.folded)
    }

    pub fn show_stacks(&self) -> bool {
        self.format == Format::Html || self.pictures().next().is_some()
    }

    /// Whether standard output gets something for programs to read.
    pub fn take_stdout(&self) -> bool {
        self.report.is_stdout() && self.format != Format::Text
            || self.pictures().any(Output::is_stdout)
    }

    pub fn write(self, period: &Period) -> Result<()> {
        let summary = Summary::of(period);
        let notice = summary.stacks.as_ref().and_then(Stacks::notice);
        if let Some([what, remedy]) = notice.filter(|_| self.show_stacks()) {
            _ = writeln!(io::stderr(), "pagestall: {what} {remedy}");
        }
        let report = match self.format {
            Format::Text => self.report.write(&text::render(&summary)),
            Format::Json => self
                .report
                .write_with(|output| json::write(&json::Report(&summary), output)),
            Format::Html => self.report.write(&html::render(&summary)?),
        };
        let picture = |output: Option<Output>, render: &dyn Fn(&Stacks) -> String| {
            let Some(output) = output else { return Ok(()) };
            let stacks = summary.stacks.as_ref().context(
                "the file has no stacks: they are saved last, and that part is missing; \
                 leave out --flamegraph and --folded",
            )?;
            output.write(&render(stacks))
        };
        // One file that cannot be written is no reason to lose the others.
        let svg = picture(self.flamegraph, &|it| {
            flame::render(it, &summary.stacks_title())
        });
        let lines = picture(self.folded, &folded::render);
        report.and(svg).and(lines)
    }
}
