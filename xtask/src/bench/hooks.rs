//! What the daemon's hooks cost for each context switch and each fault.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::child::{self, Child, number};
use super::clocks::{self, Clocks, field};
use super::daemon::Daemon;
use super::table::{Line, Report, Samples, digits};
use super::{Bench, data};
use crate::process::{Run, command};

/// Roughly, so that a run of `perf bench` takes the time asked for.
const PIPE_ROUNDS_PER_SECOND: f64 = 100_000.0;
const FAULT_REACH_NS: f64 = 160.0;

/// One tracer at a time is attached.
#[derive(Clone, Copy)]
enum Tracer<'a> {
    Daemon,
    Before(&'a Path),
    Peer(&'static str),
}

/// The time in a tracer's programs during some events.
struct Cost {
    clocks: Clocks,
    events: f64,
}

impl Tracer<'_> {
    /// `load` returns how many events it caused.
    fn cost(self, bench: &Bench, load: impl FnOnce() -> Result<f64>) -> Result<Cost> {
        let _clocks = clocks::enable()?;
        let mut tracer = match self {
            Self::Daemon => Daemon::start(bench)?.child,
            Self::Before(program) => Daemon::start_at(program)?.child,
            Self::Peer(program) => attach(command(program))?,
        };
        let before = Clocks::of(tracer.pid())?;
        let events = load()?;
        tracer.check_alive()?;
        let clocks = Clocks::of(tracer.pid())?.since(&before);
        ensure!(clocks.ns() > 0.0, "the tracer's programs never ran");
        Ok(Cost { clocks, events })
    }
}

/// The peers buffer what they print, so their clocks have to say when they are attached.
pub fn attach(peer: Command) -> Result<Child> {
    let program = peer.get_program().display().to_string();
    let mut peer = Child::start(peer)?;
    let start = Instant::now();
    loop {
        let running = Clocks::of(peer.pid()).is_ok_and(|clocks| clocks.ns() > 0.0);
        thread::sleep(Duration::from_millis(100));
        peer.check_alive()?;
        if running {
            return Ok(peer);
        }
        ensure!(start.elapsed().as_secs() < 30, "{program} attached nothing");
    }
}

fn per_event(costs: &[Cost]) -> Samples {
    costs
        .iter()
        .map(|cost| cost.clocks.ns() / cost.events)
        .collect()
}

/// The host's context switches during `load`, as the hooks are host-wide too.
fn switches(load: impl FnOnce() -> Result<String>) -> Result<f64> {
    let count =
        || field(&fs::read_to_string("/proc/stat")?, "ctxt").context("no ctxt in /proc/stat");
    let before = count()?;
    load()?;
    Ok((count()? - before) as f64)
}

/// The first CPU that this process may use.
pub fn cpu() -> Result<String> {
    let status = fs::read_to_string("/proc/self/status")?;
    let list = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let list = list.context("no CPU list in /proc/self/status")?.trim();
    Ok(list.chars().take_while(char::is_ascii_digit).collect())
}

fn beside_offcputime(what: &str, ours: &Samples, theirs: &Samples) -> Line {
    let times = theirs.median() / ours.median();
    Line {
        what: what.to_owned(),
        ours: ours.show("ns"),
        beside: format!("`offcputime` {}", theirs.show("ns")),
        reach: format!("1/{}; at most 1/8", digits(times)),
        holds: times >= 8.0,
    }
}

/// The same load under this daemon and the one of `--before`, if that was given.
fn beside_before(bench: &Bench, load: &mut Command, report: &mut Report) -> Result<()> {
    let Some(program) = &bench.before else {
        return Ok(());
    };
    let costs = bench.in_turns([Tracer::Daemon, Tracer::Before(program)], |tracer| {
        tracer.cost(bench, || switches(|| load.read()))
    })?;
    let [ours, before] = costs.map(|costs| per_event(&costs));
    report.lines.push(Line {
        what: "The same".to_owned(),
        ours: ours.show("ns"),
        beside: format!("the earlier build {}", before.show("ns")),
        reach: format!("{}x; at most 1x", digits(ours.median() / before.median())),
        holds: ours.median() <= before.median(),
    });
    Ok(())
}

pub fn switch(bench: &Bench, report: &mut Report) -> Result<()> {
    let rounds = (PIPE_ROUNDS_PER_SECOND * bench.each.as_secs_f64()).ceil();
    let mut pipe = command("taskset");
    pipe.args(["--cpu-list", &cpu()?, "perf", "bench", "sched", "pipe"]);
    pipe.arg(format!("--loop={rounds}"));
    let tracers = [
        Tracer::Daemon,
        Tracer::Peer("offcputime"),
        Tracer::Peer("runqlat"),
    ];
    let costs = bench.in_turns(tracers, |tracer| {
        tracer.cost(bench, || switches(|| pipe.read()))
    })?;
    report.hooks("pipe", costs[0].iter().map(|cost| &cost.clocks));
    let [ours, offcputime, runqlat] = costs.map(|costs| per_event(&costs));
    let what = "All hooks per context switch, pinned `perf bench sched pipe`";
    report
        .lines
        .push(beside_offcputime(what, &ours, &offcputime));
    report.lines.push(Line {
        what: "The same".to_owned(),
        ours: ours.show("ns"),
        beside: format!("`runqlat` {}", runqlat.show("ns")),
        reach: format!("{}x; below 1x", digits(ours.median() / runqlat.median())),
        holds: ours.median() < runqlat.median(),
    });
    beside_before(bench, &mut pipe, report)
}

pub fn futex(bench: &Bench, report: &mut Report) -> Result<()> {
    let seconds = bench.each.as_secs_f64();
    let mut game = bench.workload(&format!("ping-pong --cpu {} --seconds {seconds}", cpu()?));
    let tracers = [Tracer::Daemon, Tracer::Peer("offcputime")];
    let costs = bench.in_turns(tracers, |tracer| {
        tracer.cost(bench, || switches(|| game.read()))
    })?;
    report.hooks("futex ping-pong", costs[0].iter().map(|cost| &cost.clocks));
    let [ours, offcputime] = costs.map(|costs| per_event(&costs));
    let what = "All hooks per context switch, pinned futex ping-pong";
    report
        .lines
        .push(beside_offcputime(what, &ours, &offcputime));
    beside_before(bench, &mut game, report)
}

pub fn fault(bench: &Bench, report: &mut Report) -> Result<()> {
    let seconds = bench.each.as_secs_f64() / 2.0;
    let file = data::noise(bench, 64)?;
    for (memory, file) in [("anonymous", None), ("file", Some(file))] {
        let touch = || -> Result<_> {
            let mut touch = bench.workload(&format!("touch --cpu {} --seconds {seconds}", cpu()?));
            if let Some(file) = &file {
                touch.arg("--file").arg(file);
            }
            Ok(touch)
        };
        let (mut costs, mut bare) = (Vec::new(), Vec::new());
        bench.in_turns([true, false], |traced| {
            if *traced {
                // Gated, so that reading the file in is no part of the cost.
                let mut toucher = Child::gated(touch()?)?;
                costs.push(Tracer::Daemon.cost(bench, || {
                    toucher.nudge()?;
                    number(&toucher.account()?, "/run/minor_faults")
                })?);
            } else {
                let account = child::json(&mut touch()?)?;
                let faults = number(&account, "/run/minor_faults")?;
                bare.push(number(&account, "/fault_seconds")? * 1e9 / faults);
            }
            Ok(())
        })?;
        report.hooks(
            &format!("{memory} faults"),
            costs.iter().map(|cost| &cost.clocks),
        );
        let ours = per_event(&costs);
        report.lines.push(Line {
            what: format!("All hooks per minor fault, {memory} memory"),
            ours: ours.show("ns"),
            beside: format!("the fault itself {}", Samples::from_iter(bare).show("ns")),
            reach: format!("at most {FAULT_REACH_NS} ns"),
            holds: ours.median() <= FAULT_REACH_NS,
        });
    }
    Ok(())
}
