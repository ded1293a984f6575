//! `pagestall report`: reports on a saved file, or on a period of the daemon's record.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::ZonedDateTime;
use pagestall_model::{Name, Selection, Span};
use pagestall_store as store;

use super::past::{self, ProcessFilter, Source};
use super::usage::misuse;
use super::when::{self, Between, When};
use super::{output, parse, views};

#[derive(clap::Args)]
#[command(
    after_help = "It needs no privilege, and gives the same report on any machine. Given a folder and no period, \
    it lists the incidents.\n\nA TIME is 14:05 (the most recent, in local time), \"2026-03-01 14:05\", RFC 3339, \"10m ago\", now-1h, \
    Unix seconds or milliseconds, or a time copied from `date`, a log or an alert."
)]
pub struct Args {
    /// A file from `attribute --save`, - for standard input, or the folder of `daemon --record`
    #[arg(required_unless_present = "pid", value_name = "FILE|DIR")]
    file: Option<PathBuf>,

    /// Start the period at this time
    #[arg(long, value_name = "TIME", value_parser = when::when)]
    from: Option<When>,

    /// End the period at this time
    #[arg(long, value_name = "TIME", value_parser = when::when)]
    to: Option<When>,

    /// Report on this much time before now, or before the end of a saved file or of a record that
    /// stopped before then
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, conflicts_with_all = ["from", "to"])]
    last: Option<Duration>,

    /// Include only these of the processes that were watched; separate pids by commas or spaces
    #[arg(short, long, value_name = "PID", num_args = 1..)]
    pid: Vec<OsString>,

    #[command(flatten)]
    filter: ProcessFilter,

    #[command(flatten)]
    views: views::Args,
}

pub fn run(mut args: Args) -> Result<()> {
    // `--pid` takes several values, so a file name that follows it has been parsed as its last one.
    let file = args.file.take().or_else(|| {
        args.pid
            .pop()
            .map(PathBuf::from)
            .filter(|_| !args.pid.is_empty())
    });
    let Some(file) = file else {
        misuse("name the saved file too, as in `pagestall report FILE --pid 42`");
    };
    let pids = args
        .pid
        .iter()
        .flat_map(|text| match parse::pids(&text.to_string_lossy()) {
            Ok(pids) => pids.0,
            Err(why) => misuse(&format!("--pid {}: {why}", Name::from_os(text))),
        });
    let selection = Selection {
        pids: pids.collect(),
        ..args.filter.selection()
    };
    let span = Between(
        args.from.or(args.last.map(When::Ago)),
        args.to.or(args.last.map(|_| When::Ago(Duration::ZERO))),
    );
    let span = span
        .span(&ZonedDateTime::now())
        .unwrap_or_else(|why| misuse(&why));

    let input = open(&file).map_err(|it| past::cannot_read(&file, it.into()))?;
    ensure!(
        !input.is_terminal(),
        "cannot read a terminal; give a file from `pagestall attribute --save FILE`"
    );
    let views = args.views.open()?;
    ensure!(
        output::are_distinct(views.outputs(), Some(&input)),
        "the saved file, --output, --flamegraph, --folded and --pprof must each be a different file"
    );
    let kind = input
        .metadata()
        .context("cannot inspect the input")?
        .file_type();
    if span == Span::ALL && !kind.is_dir() {
        let period = store::read(input, selection).map_err(|it| past::cannot_read(&file, it))?;
        past::ensure_selected(&period)?;
        past::warn_of_damage(&file, &period);
        return views.write(&period, None);
    }

    ensure!(
        kind.is_dir() || kind.is_file(),
        "--from, --to and --last need a file or a folder, and not a pipe"
    );
    let source = Source::open(&file)?;
    let span = if args.last.is_some() {
        last(&source, span)
    } else {
        span
    };
    let (period, look_back) = source.look_back(span, &selection)?;
    views.write(&period, Some(&look_back))
}

fn open(path: &Path) -> io::Result<File> {
    match path.to_str() {
        Some("-") => Ok(io::stdin().as_fd().try_clone_to_owned()?.into()),
        _ => File::open(path),
    }
}

/// The period for `--last`, given a `span` that ends now. For a saved file, or for a record that
/// stopped before `span` began, it is moved back to end where the data ends.
fn last(source: &Source, span: Span) -> Span {
    let end = source.past.extent().map(|it| it.to);
    let Some(end) = end.filter(|end| *end <= span.from || !source.past.is_folder()) else {
        return span;
    };
    let last = Span::ending(end, span.ns());
    if source.past.is_folder() {
        let end = last.ends()[1].to_the_second();
        _ = writeln!(
            io::stderr(),
            "pagestall: the record stops at {end}, so --last counts back from there"
        );
    }
    last
}
