//! `pagestall report`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::read::misuse;
use super::{output, parse, views};
use crate::model::{Name, Period, Selection};
use crate::store;

/// How many of a file's processes an error names.
const MAX_HINTS: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "It needs no privilege, and gives the same report on any machine.")]
pub struct Args {
    /// A file from `attribute --save`, or - for standard input
    #[arg(required_unless_present = "pid")]
    file: Option<PathBuf>,

    /// Only these of the processes that were watched; separate pids by commas or spaces
    #[arg(short, long, value_name = "PID", num_args = 1..)]
    pid: Vec<OsString>,

    /// Only those with this name
    #[arg(long)]
    name: Option<OsString>,

    /// Only those in this memory cgroup or below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<OsString>,

    #[command(flatten)]
    views: views::Args,
}

pub fn run(mut args: Args) -> Result<()> {
    // A file that follows the pids has been taken for one.
    let Some(file) = args.file.or_else(|| {
        args.pid
            .pop()
            .map(PathBuf::from)
            .filter(|_| !args.pid.is_empty())
    }) else {
        misuse("name the saved file too, as in `pagestall report FILE --pid 42`");
    };
    let pids = args
        .pid
        .iter()
        .flat_map(|text| match parse::pids(&text.to_string_lossy()) {
            Ok(pids) => pids.0,
            Err(why) => misuse(&format!("--pid {}: {why}", Name::from_os(text))),
        });
    let pids = pids.collect();
    let cannot_read = || format!("cannot read {}", Name::from_os(&file));
    let input = open(&file).with_context(cannot_read)?;
    let views = args.views.open()?;
    ensure!(
        output::are_distinct(views.outputs(), Some(&input)),
        "the saved file, --output, --flamegraph, --folded and --pprof must each be a different file"
    );
    let selection = Selection {
        pids,
        name: args.name.map(Name::from_os),
        cgroup: args.cgroup.map(|path| parse::cgroup(path.as_bytes())),
    };
    let period = store::read(input, selection).with_context(cannot_read)?;
    ensure_selected(&period)?;
    if !period.damage.is_empty() {
        let (file, damage) = (Name::from_os(&file), period.damage.join("; "));
        _ = writeln!(
            io::stderr(),
            "pagestall: reporting what is whole in {file}: {damage}"
        );
    }
    views.write(&period)
}

fn open(path: &Path) -> Result<File> {
    let file = match path.to_str() {
        Some("-") => io::stdin().as_fd().try_clone_to_owned()?.into(),
        _ => File::open(path)?,
    };
    ensure!(
        !file.metadata()?.is_dir() && !file.is_terminal(),
        "it is not a file; give one from `pagestall attribute --save FILE`"
    );
    Ok(file)
}

/// A report on nobody would read as a clean bill of health.
fn ensure_selected(period: &Period) -> Result<()> {
    let Some(wanted) = period
        .selection
        .describe()
        .filter(|_| period.selected().is_empty())
    else {
        return Ok(());
    };
    let watched = period.window.detailed().into_iter().map(|(_, process)| {
        match (&period.selection.cgroup, &process.cgroup) {
            (Some(_), Some(cgroup)) => format!("{} in {cgroup}", process.name),
            _ => format!("{} (pid {})", process.name, process.pid),
        }
    });
    let mut seen = BTreeSet::new();
    let hints = Vec::from_iter(watched.filter(|it| seen.insert(it.clone())).take(MAX_HINTS));
    match &hints[..] {
        [] => bail!("no process was watched, so none matches {wanted}"),
        _ => bail!(
            "no watched process matches {wanted}; the most active are {}",
            hints.join(", ")
        ),
    }
}
