//! `pagestall attribute`: chooses the target, watches it, and writes the report.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::FalseyValueParser;
use clap::value_parser;
use pagestall_model::Name;
use pagestall_store::Writer;

use super::output::{self, Output};
use super::usage::misuse;
use super::{parse, views};
use crate::observe::probes::{Options, Stacks, Tuning};
use crate::observe::watch::{self, CannotStart, Plan, Signals, Subject};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// The exit status of our own failure when running a command, whose statuses are usually lower.
const OUR_FAILURE: u8 = 125;

#[derive(clap::Args)]
#[command(
    after_help = "With no target it watches the whole host, and lists the worst processes first."
)]
pub struct Args {
    /// Watch these processes, and those that they start; separate pids by commas or spaces
    #[arg(short, long, value_name = "PID", num_args = 1.., group = "target", value_parser = parse::pids)]
    pid: Vec<parse::Pids>,

    /// Watch the processes that have this name, or whose executable does
    #[arg(long, group = "target")]
    name: Option<OsString>,

    /// With --pid or --name, also watch the descendants that already exist
    #[arg(long)]
    tree: bool,

    /// Watch a systemd unit
    #[arg(long, group = "target")]
    unit: Option<String>,

    /// Watch a container, by its id or a prefix of it
    #[arg(long, value_name = "ID", group = "target")]
    container: Option<String>,

    /// Watch a Kubernetes pod of this node
    #[arg(long, value_name = "[NAMESPACE/]NAME", group = "target")]
    pod: Option<OsString>,

    /// Watch a cgroup and those below it: a directory, or a line or path from /proc/PID/cgroup
    #[arg(long, value_name = "PATH", group = "target")]
    cgroup: Option<PathBuf>,

    /// Run this command and watch it and all its descendants; under sudo it runs as you
    #[arg(last = true, group = "target")]
    command: Vec<OsString>,

    /// How long to watch; a command is not stopped when the time is up [default: 10s, or until the
    /// command exits]
    #[arg(short, long, value_parser = parse::duration)]
    duration: Option<Duration>,

    /// Also save the measurements, stacks included, for `pagestall report`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    #[command(flatten)]
    views: views::Args,

    /// Do not copy and unwind user stacks. Flame graphs, profiles, the HTML report and saved files
    /// then use frame pointers, and a plain report has no "Where" section
    #[arg(long, env = "PAGESTALL_NO_UNWIND", value_parser = FalseyValueParser::new())]
    no_unwind: bool,

    /// Copy and unwind user stacks even when watching the whole host, and even on kernels that this
    /// can freeze
    #[arg(long)]
    unwind: bool,

    /// Use no function probes, even where the kernel allows them
    #[arg(long, env = "PAGESTALL_TRACEPOINTS_ONLY", value_parser = FalseyValueParser::new())]
    tracepoints_only: bool,

    /// On-CPU samples per second, on each CPU
    #[arg(long, value_name = "HZ", default_value = "199", value_parser = value_parser!(u32).range(1..=5000))]
    sample_rate: u32,

    #[command(flatten)]
    tuning: Tuning,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let has_command = !args.command.is_empty();
    match watch_and_report(args) {
        Err(error) if has_command => {
            _ = writeln!(io::stderr(), "pagestall: {error:#}");
            Ok(error
                .downcast_ref()
                .map_or(OUR_FAILURE, CannotStart::status)
                .into())
        }
        result => result,
    }
}

fn watch_and_report(args: Args) -> Result<ExitCode> {
    let mut signals = Signals::catch()?;
    let views = args.views.open()?;
    let mut save = args
        .save
        .as_deref()
        .map(|path| Output::open(Some(path)))
        .transpose()?;
    ensure!(
        output::are_distinct(views.outputs().chain(&save), None),
        "--output, --save, --flamegraph, --folded and --pprof must each name a different file"
    );
    let saves_to_stdout = save.as_ref().is_some_and(Output::is_stdout);
    ensure!(
        !saves_to_stdout || !io::stdout().is_terminal() && !views.outputs().any(Output::is_stdout),
        "--save - needs standard output to itself, and not a terminal: pipe it, and add --output FILE"
    );

    let duration = args
        .duration
        .or(args.command.is_empty().then_some(DEFAULT_DURATION));
    let pids = Vec::from_iter(args.pid.iter().flat_map(|pids| pids.0.clone()));
    let subject = if !pids.is_empty() {
        Subject::processes(&pids, args.tree)?
    } else if let Some(name) = &args.name {
        Subject::named(&Name::from_os(name), args.tree)?
    } else if let Some(unit) = &args.unit {
        Subject::unit(unit)?
    } else if let Some(id) = &args.container {
        Subject::container(id)?
    } else if let Some(name) = &args.pod {
        Subject::pod(&Name::from_os(name))?
    } else if let Some(path) = &args.cgroup {
        Subject::cgroup(path)?
    } else if !args.command.is_empty() {
        Subject::Command {
            words: args.command,
            stdout_to_stderr: saves_to_stdout || views.take_stdout(),
        }
    } else if args.tree {
        misuse("--tree needs a target: add --pid or --name");
    } else {
        Subject::Host
    };
    let stacks = if args.unwind {
        Some(Stacks::CopiedOnAnyKernel)
    } else if args.no_unwind || matches!(subject, Subject::Host) {
        (save.is_some() || views.show_stacks()).then_some(Stacks::FramePointers)
    } else {
        Some(Stacks::Copied)
    };
    let plan = Plan {
        options: Options {
            function_probes: !args.tracepoints_only,
            sample_hz: args.sample_rate,
            stacks,
            tuning: args.tuning,
            ..Options::detailed(subject.target())
        },
        subject,
        duration,
    };
    // If saving fails, keep measuring, so that the report is still written.
    let (mut writer, mut saved) = (save.as_mut().map(Writer::new), Ok(()));
    let (period, child) = watch::watch(plan, &mut signals, &mut |entry| {
        if let Some(writer) = writer.as_mut().filter(|_| saved.is_ok()) {
            saved = writer.write(entry);
        }
    })?;
    drop(writer);
    let saved = saved
        .context("cannot save all the measurements; an existing file keeps its old content, and a new file has those saved so far")
        .and_then(|()| save.map_or(Ok(()), Output::finish));
    views.write(&period, None)?;
    saved?;

    let Some(child) = child else {
        return Ok(ExitCode::SUCCESS);
    };
    if child.is_running() && signals.received.is_none() {
        _ = writeln!(
            io::stderr(),
            "pagestall: the window is over; waiting for the command to exit"
        );
    }
    Ok(child.finish(&mut signals)?.into())
}
