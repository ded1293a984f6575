//! `pagestall top`: opens a record or starts the probes, and hands over to the screen.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::ZonedDateTime;
use pagestall_model::Span;

use super::past::{self, Source};
use super::usage::misuse;
use super::when::{self, When};
use crate::observe::probes::{Options, Probes, Target, Tuning};
use crate::top::{self, Feed, State};

const NOT_A_PIPE: &str = "top needs a file or a folder, and not a pipe";

#[derive(clap::Args)]
#[command(after_help = "With a file or a folder it needs no privilege. Press ? for the keys.")]
pub struct Args {
    /// A saved file, or the folder of `daemon --record` [default: this host, live]
    #[arg(value_name = "FILE|DIR")]
    file: Option<PathBuf>,

    /// Start at this time, written as for `report`
    #[arg(long, value_name = "TIME", value_parser = when::when, requires = "file")]
    from: Option<When>,

    #[command(flatten)]
    engines: super::engines::Args,

    #[command(flatten)]
    tuning: Tuning,
}

pub fn run(args: Args) -> Result<()> {
    args.engines.install()?;
    let now = ZonedDateTime::now();
    let mut state = State::new(now.time_zone().clone());
    let mut feed = match &args.file {
        Some(path) => {
            ensure!(
                path.is_dir() || path.is_file() || !path.exists(),
                NOT_A_PIPE
            );
            let from = args
                .from
                .map(|it| it.wall_ns(&now, None).unwrap_or_else(|why| misuse(&why)));
            let source = Source::open(path)?;
            let damage = state
                .catch_up(&source.past)
                .map_err(|it| past::cannot_read(path, it))?;
            // Standard input has been read once, which names an archive as such, but a pipe cannot
            // be read again.
            ensure!(!source.is_pipe(), NOT_A_PIPE);
            let wanted = Span {
                from: from.unwrap_or(0),
                ..Span::ALL
            };
            if !state.extent().is_some_and(|it| it.overlaps(wanted)) {
                return Err(source.nothing_in(wanted, &damage));
            }
            from.into_iter().for_each(|it| state.begin_at(it));
            Feed::stored(source.past)
        }
        None => {
            let options = Options {
                tuning: args.tuning,
                ..Options::detailed(Target::Everybody)
            };
            let remedy = "cannot watch this host (`pagestall top FILE|DIR` shows a record without privileges)";
            Feed::live(Probes::start(options).context(remedy)?)?
        }
    };
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; for a file or a pipe use `pagestall attribute` or `pagestall report`"
    );
    top::run(&mut state, &mut feed)
}
