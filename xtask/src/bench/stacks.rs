//! What stacks cost `attribute`, and how it compares with the usual ways to get them.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};
use pagestall_testkit::workload::Gated;

use super::child::{self, number};
use super::clocks::{self, Clocks};
use super::table::{Line, Report, Samples, digits};
use super::{Bench, hooks};
use crate::process::{Run, command};

const REACH_PERCENT: f64 = 1.0;
const CALLS: &str = "calls --unit-micros 20 --spin-micros 50";
const DEPTH: usize = 20;

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    for load in [
        "calls --unit-micros 500 --spin-micros 1000",
        CALLS,
        "ping-pong",
    ] {
        cost(bench, load, report)?;
    }
    beside_peers(bench, report)
}

fn workload(bench: &Bench, load: &str, seconds: f64) -> Result<Gated> {
    Ok(child::gated(bench.workload(&format!(
        "{load} --cpu {} --seconds {seconds}",
        hooks::cpu()?
    ))))
}

/// Zero if it has no such thread.
fn unwinder_ns(pid: u32) -> Result<f64> {
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let read = |name| fs::read_to_string(task.as_ref().ok()?.path().join(name)).ok();
        if read("comm").as_deref() == Some("stacks\n") {
            let ns = read("schedstat").and_then(|it| it.split(' ').next()?.parse().ok());
            return ns.context("a thread's schedstat cannot be read");
        }
    }
    Ok(0.0)
}

/// Over the default window: the unwinder's CPU time, and what the hooks take more than without stacks.
fn cost(bench: &Bench, load: &str, report: &mut Report) -> Result<()> {
    let seconds = 5.0 * bench.each.as_secs_f64();
    let [with, without] = bench.in_turns(["", "--no-unwind"], |flag| {
        let _clocks = clocks::enable()?;
        let target = workload(bench, load, seconds)?;
        let agent =
            child::start(bench.agent(&format!("attribute -d 1h -p {} {flag}", target.pid())))?;
        agent.logged("ready");
        let (before, unwinding) = (Clocks::of(agent.pid())?, unwinder_ns(agent.pid())?);
        target.go();
        let account = target.truth().0;
        let hooks = Clocks::of(agent.pid())?.since(&before).ns();
        let switches = number(&account, "/run/voluntary_switches")?
            + number(&account, "/run/involuntary_switches")?;
        Ok([
            hooks / switches,
            switches / seconds,
            unwinder_ns(agent.pid())? - unwinding,
        ])
    })?;
    let percent = |ns: f64| ns / seconds / 1e7;
    let in_hooks =
        || (with.iter().zip(&without)).map(|(a, b)| percent((a[0] - b[0]) * a[1] * seconds));
    let unwinding = || with.iter().map(|it| percent(it[2]));
    let both = Samples::from_iter(in_hooks().zip(unwinding()).map(|(a, b)| a + b));
    let rate = Samples::from_iter(with.iter().map(|it| it[1])).median();
    report.lines.push(Line {
        what: format!("Stacks at {} switches a second, of one CPU", digits(rate)),
        ours: both.show("%"),
        beside: format!(
            "in the hooks {}, unwinding {}",
            Samples::from_iter(in_hooks()).show("%"),
            Samples::from_iter(unwinding()).show("%")
        ),
        reach: format!("under {REACH_PERCENT}%"),
        holds: both.median() < REACH_PERCENT,
    });
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    Nothing,
    Ours,
    Perf,
    OffCpuTime,
}

/// The calls of the chain that it names, the workload's CPU microseconds a switch, its own CPU seconds,
/// and the seconds from the end of the watch to its stacks as text.
fn watch(bench: &Bench, tool: Tool) -> Result<[f64; 4]> {
    let target = workload(bench, CALLS, bench.each.as_secs_f64())?;
    let (pid, data) = (
        target.pid().to_string(),
        bench.scratch.path().join("perf.data"),
    );
    let tracer = match tool {
        Tool::Nothing => None,
        Tool::Ours => {
            let words = format!("attribute -d 1h -p {pid} -o /dev/null --folded -");
            let agent = child::start(bench.agent(&words))?;
            agent.logged("ready");
            Some(agent)
        }
        Tool::Perf => {
            let mut perf = command("perf");
            perf.args([
                "record",
                "--call-graph=dwarf",
                "--no-buildid",
                "--delay=1",
                "-p",
                &pid,
            ]);
            perf.args([
                "-e",
                "cpu-clock/freq=199/",
                "-e",
                "context-switches/period=1/",
                "-o",
            ])
            .arg(&data);
            let perf = child::start(perf)?;
            perf.logged("Events enabled");
            Some(perf)
        }
        Tool::OffCpuTime => {
            let mut peer = command("offcputime");
            peer.args(["-p", &pid]);
            let _clocks = clocks::enable()?;
            Some(hooks::attach(peer)?)
        }
    };
    target.go();
    let account = target.truth().0;
    let cpu = number(&account, "/run/user_seconds")? + number(&account, "/run/system_seconds")?;
    let micros = cpu * 1e6 / number(&account, "/run/voluntary_switches")?;
    let Some(tracer) = tracer else {
        return Ok([0.0, micros, 0.0, 0.0]);
    };
    let began = Instant::now();
    let mut ended = child::interrupt(tracer)?;
    if tool == Tool::Perf {
        let script = Instant::now();
        ended.said = command("perf")
            .args(["script", "--no-inline", "-i"])
            .arg(&data)
            .read()?;
        ended.usage.cpu_seconds += script.elapsed().as_secs_f64();
        fs::remove_file(data)?;
    }
    let waited = began.elapsed().as_secs_f64();
    let is_named = |link: &usize| {
        let name = format!("link_{link}");
        let mut rests = ended.said.split(&name).skip(1);
        rests.any(|rest| rest.starts_with("17h") || !rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    Ok([
        (1..=DEPTH).filter(is_named).count() as f64,
        micros,
        ended.usage.cpu_seconds,
        waited,
    ])
}

fn beside_peers(bench: &Bench, report: &mut Report) -> Result<()> {
    let tools = [Tool::Ours, Tool::Perf, Tool::OffCpuTime, Tool::Nothing];
    let runs = bench.in_turns(tools, |tool| watch(bench, *tool))?;
    let figures = [
        (
            "Calls named, of a chain of 20 without frame pointers",
            "calls",
        ),
        ("The workload's CPU time for each switch", "µs"),
        ("The tool's own CPU time, start and end included", "s"),
        ("From the end of the watch to stacks as text", "s"),
    ];
    for (at, (what, unit)) in figures.into_iter().enumerate() {
        let [ours, perf, offcputime, bare] = runs
            .each_ref()
            .map(|runs| Samples::from_iter(runs.iter().map(|it| it[at])));
        let mut beside = format!(
            "`perf` {}, `offcputime` {}",
            perf.show(unit),
            offcputime.show(unit)
        );
        if bare.median() > 0.0 {
            beside += &format!(", unwatched {}", bare.show(unit));
        }
        let (reach, holds) = match at {
            0 => ("all", ours.median() >= DEPTH as f64),
            _ => ("below `perf`", ours.median() < perf.median()),
        };
        report.lines.push(Line {
            what: what.to_owned(),
            ours: ours.show(unit),
            beside,
            reach: reach.to_owned(),
            holds,
        });
    }
    Ok(())
}
