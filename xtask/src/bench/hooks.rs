//! What the daemon's hooks cost for each context switch and each fault.

use std::ffi::CStr;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use pagestall_testkit::process::Running;

use super::child::{self, number};
use super::clocks::{self, Clocks, field};
use super::daemon::{Daemon, with_full_rate_periods};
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
    Empty,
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
        match self {
            Self::Daemon => cost_of(Daemon::start(bench)?.child, load),
            Self::Empty => cost_of_empty(c"sched_switch", load),
            Self::Before(program) => cost_of(Daemon::start_at(program)?.child, load),
            Self::Peer(program) => cost_of(attach(command(program))?, load),
        }
    }
}

fn cost_of(mut tracer: Running, load: impl FnOnce() -> Result<f64>) -> Result<Cost> {
    let before = Clocks::of(tracer.pid())?;
    let events = load()?;
    tracer.assert_alive();
    let clocks = Clocks::of(tracer.pid())?.since(&before);
    ensure!(clocks.ns() > 0.0, "the tracer's programs never ran");
    Ok(Cost { clocks, events })
}

fn cost_of_empty(tracepoint: &'static CStr, load: impl FnOnce() -> Result<f64>) -> Result<Cost> {
    let clock = clocks::of_empty_hook(tracepoint, || load().map(drop))?;
    Ok(Cost {
        clocks: Clocks([(String::new(), clock)].into()),
        events: clock.runs as f64,
    })
}

/// The peers buffer what they print, so their clocks have to say when they are attached.
pub fn attach(peer: Command) -> Result<Running> {
    let program = peer.get_program().display().to_string();
    let mut peer = child::start(peer)?;
    let start = Instant::now();
    loop {
        let running = Clocks::of(peer.pid()).is_ok_and(|clocks| clocks.ns() > 0.0);
        thread::sleep(Duration::from_millis(100));
        peer.assert_alive();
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

fn beside_offcputime(what: &str, ours: &Samples, theirs: &Samples, empty: &Samples) -> Line {
    let times = theirs.median() / ours.median();
    Line {
        what: what.to_owned(),
        ours: ours.show("ns"),
        beside: format!(
            "`offcputime` {}; an empty hook {}",
            theirs.show("ns"),
            empty.show("ns")
        ),
        reach: format!("1/{}; at most 1/12", digits(times)),
        holds: times >= 12.0,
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
        Tracer::Empty,
    ];
    let costs = bench.in_turns(tracers, |tracer| {
        tracer.cost(bench, || switches(|| pipe.read()))
    })?;
    report.hooks("pipe", costs[0].iter().map(|cost| &cost.clocks));
    let [ours, offcputime, runqlat, empty] = costs.map(|costs| per_event(&costs));
    let what = "All hooks per context switch, pinned `perf bench sched pipe`";
    report
        .lines
        .push(beside_offcputime(what, &ours, &offcputime, &empty));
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
    let tracers = [Tracer::Daemon, Tracer::Peer("offcputime"), Tracer::Empty];
    let costs = bench.in_turns(tracers, |tracer| {
        tracer.cost(bench, || switches(|| game.read()))
    })?;
    report.hooks("futex ping-pong", costs[0].iter().map(|cost| &cost.clocks));
    let [ours, offcputime, empty] = costs.map(|costs| per_event(&costs));
    let what = "All hooks per context switch, pinned futex ping-pong";
    report
        .lines
        .push(beside_offcputime(what, &ours, &offcputime, &empty));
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
        // Gated, so that reading the file in is no part of the cost.
        let gated = || {
            let toucher = child::gated(touch()?);
            anyhow::Ok(move || {
                toucher.go();
                number(&toucher.truth().0, "/run/minor_faults")
            })
        };
        let _clocks = clocks::enable()?;
        let mut bare = Vec::new();
        let costs = bench.in_turns(["exact", "governed", "empty"], |who| match *who {
            "exact" => cost_of(Daemon::exact(bench)?.child, gated()?),
            "governed" => {
                let daemon =
                    Daemon::governed(bench, "protection_fault", || touch()?.read().map(drop))?;
                // Long enough for several sampling periods.
                cost_of(daemon.child, || {
                    let faults = |_| number(&child::json(&mut touch()?)?, "/run/minor_faults");
                    (0..5).map(faults).sum()
                })
            }
            _ => {
                let account = child::json(&mut touch()?)?;
                bare.push(
                    number(&account, "/fault_seconds")? * 1e9
                        / number(&account, "/run/minor_faults")?,
                );
                cost_of_empty(c"page_fault_user", gated()?)
            }
        })?;
        for (mode, costs) in ["exact", "governed"].into_iter().zip(&costs) {
            report.hooks(
                &format!("{memory} faults, {mode}"),
                costs.iter().map(|cost| &cost.clocks),
            );
        }
        let [exact, duty_cycled, empty] = costs.map(|costs| per_event(&costs));
        let governed = with_full_rate_periods(duty_cycled.median(), exact.median());
        report.lines.push(Line {
            what: format!("All hooks per minor fault, {memory} memory, governed"),
            ours: format!(
                "{} ns; while duty-cycled {}",
                digits(governed),
                duty_cycled.show("ns")
            ),
            beside: format!(
                "`--exact` {}; an empty hook {}; the fault itself {}",
                exact.show("ns"),
                empty.show("ns"),
                Samples::from_iter(bare).show("ns")
            ),
            reach: format!("at most {FAULT_REACH_NS} ns"),
            holds: governed <= FAULT_REACH_NS,
        });
    }
    Ok(())
}
