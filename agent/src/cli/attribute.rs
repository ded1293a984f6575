//! `pagestall attribute`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::FalseyValueParser;
use clap::{ValueEnum, value_parser};

use super::output::Output;
use super::parse;
use crate::diagnose;
use crate::observe::probes::{Options, Tuning};
use crate::observe::watch::{self, CannotStart, Plan, Signals, Subject};
use crate::view::{flame, folded, html, json, text};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
/// With a command, lower statuses are the command's own.
const OUR_FAILURE: u8 = 125;

#[derive(clap::Args)]
#[command(
    after_help = "With no target it watches the whole host, and lists the worst processes first."
)]
pub struct Args {
    /// Watch these processes, and those that they start
    #[arg(short, long, value_name = "PID[,PID…]", group = "target", value_parser = pids)]
    pid: Vec<Pids>,

    /// Watch a cgroup and those below it: a directory, or a path as in /proc/PID/cgroup
    #[arg(long, value_name = "PATH", group = "target")]
    cgroup: Option<PathBuf>,

    /// Run this command and watch it and all its descendants; under sudo it runs as you
    #[arg(last = true, group = "target")]
    command: Vec<OsString>,

    /// How long to watch; it never ends a command [default: 10s, or until the command exits]
    #[arg(short, long, value_parser = parse::duration)]
    duration: Option<Duration>,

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

    /// Use no function probes, even where the kernel allows them
    #[arg(long, env = "PAGESTALL_TRACEPOINTS_ONLY", value_parser = FalseyValueParser::new())]
    tracepoints_only: bool,

    /// On-CPU samples a second, on each CPU
    #[arg(long, value_name = "HZ", default_value = "199", value_parser = value_parser!(u32).range(1..=5000))]
    sample_rate: u32,

    #[command(flatten)]
    tuning: Tuning,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

#[derive(Clone)]
struct Pids(Vec<u32>);

/// Commas or white space, so that `--pid "$(pgrep engine)"` works.
fn pids(text: &str) -> Result<Pids, String> {
    let words = text
        .split(|c: char| c == ',' || c.is_whitespace())
        .filter(|word| !word.is_empty());
    let pids: Option<Vec<_>> = words
        .map(|word| word.parse().ok().filter(|pid| *pid > 0))
        .collect();
    let pids = pids.filter(|pids| !pids.is_empty());
    pids.map(Pids)
        .ok_or_else(|| "expected process ids, such as 4242 or 4242,4243".to_owned())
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
    let paths: Vec<_> = [&args.output, &args.flamegraph, &args.folded]
        .into_iter()
        .flatten()
        .collect();
    let distinct = paths
        .iter()
        .enumerate()
        .all(|(index, path)| !paths[..index].contains(path));
    ensure!(
        distinct,
        "--output, --flamegraph and --folded must each name a different file"
    );
    let mut signals = Signals::catch()?;
    let output = Output::open(args.output.as_deref())?;
    let open = |path: &Option<PathBuf>| {
        path.as_deref()
            .map(|path| Output::open(Some(path)))
            .transpose()
    };
    let (svg, lines) = (open(&args.flamegraph)?, open(&args.folded)?);
    let data_on_stdout = output.is_stdout() && args.format != Format::Text
        || [&svg, &lines].into_iter().flatten().any(Output::is_stdout);

    let duration = args
        .duration
        .or(args.command.is_empty().then_some(DEFAULT_DURATION));
    let subject = match (&args.pid[..], &args.cgroup) {
        ([_, ..], _) => Subject::processes(
            &args
                .pid
                .iter()
                .flat_map(|pids| pids.0.clone())
                .collect::<Vec<_>>(),
        )?,
        (_, Some(path)) => Subject::cgroup(path)?,
        _ if args.command.is_empty() => Subject::Host,
        _ => Subject::Command {
            words: args.command,
            stdout_to_stderr: data_on_stdout,
        },
    };
    let plan = Plan {
        options: Options {
            function_probes: !args.tracepoints_only,
            sample_hz: args.sample_rate,
            tuning: args.tuning,
            ..Options::detailed(subject.target())
        },
        subject,
        duration,
        stacks: svg.is_some() || lines.is_some() || args.format == Format::Html,
    };
    let (report, child) = watch::watch(plan, &mut signals)?;

    let verdict = diagnose::verdict(&report.window, &report.findings);
    let shown_notice = args.format == Format::Text && output.is_stdout();
    // One file that cannot be written is no reason to lose the others.
    let mut written = vec![output.write(&match args.format {
        Format::Text => text::render(&report, &verdict),
        Format::Json => json::to_text(&json::attribution(&report, &verdict)),
        Format::Html => html::render(&report, &verdict)?,
    })];
    if let Some(stacks) = &report.stacks {
        let title = format!("Off-CPU time of {}", report.scope);
        written.extend(svg.map(|svg| svg.write(&flame::render(stacks, &title))));
        written.extend(lines.map(|lines| lines.write(&folded::render(stacks))));
        if let Some([what, remedy]) = flame::cut_short_notice(stacks).filter(|_| !shown_notice) {
            _ = writeln!(io::stderr(), "pagestall: {what} {remedy}");
        }
    }
    written.into_iter().collect::<Result<()>>()?;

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
