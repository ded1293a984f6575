//! Checks the ledger's totals against the kernel's own.
//!
//! `/proc` cannot be read at the instant of a snapshot, so it is read just before and just after
//! each end of the watch. The true value lies between the smallest and the largest difference.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use pagestall_model::{
    Cause, Check, Direction, Figure, Preemptor, ProcessId, Total, Usage, Window, seconds,
};

use crate::observe::host::Root;
use crate::observe::host::proc::Stat;
use crate::observe::probes::Probes;

const MAX_PROCESSES: usize = 256;
const CPU_TOLERANCE: f64 = 0.05;
const COUNT_TOLERANCE: f64 = 0.02;

type Readings = BTreeMap<ProcessId, Stat>;

pub struct Reconciler {
    /// `None` when `/proc` is another PID namespace's.
    root: Option<Root>,
    older: BTreeSet<ProcessId>,
    /// The processes of the last snapshot that are compared, with their pids.
    living: Vec<(ProcessId, u32)>,
    start: [Readings; 2],
    before_end: Readings,
    /// The kernel's account of a command that has exited.
    command: Option<libc::rusage>,
    stolen_before: f64,
}

impl Reconciler {
    /// Takes the first readings, and begins a new window.
    pub fn begin(probes: &Probes) -> Result<Self> {
        let mut reconciler = Self {
            root: Some(Root::default()).filter(Root::has_own_proc),
            older: BTreeSet::new(),
            living: Vec::new(),
            start: Default::default(),
            before_end: Readings::new(),
            command: None,
            stolen_before: stolen_seconds(),
        };
        reconciler.note(&probes.snapshot()?);
        let before = reconciler.read();
        reconciler.older = probes.snapshot()?.processes.into_keys().collect();
        reconciler.start = [before, reconciler.read()];
        Ok(reconciler)
    }

    /// Updates the list of processes to compare, from a snapshot.
    pub fn note(&mut self, window: &Window) {
        let living = window.detailed().into_iter().filter(|(_, it)| !it.exited);
        let living = living.map(|(id, process)| (id, process.pid));
        self.living = living.take(MAX_PROCESSES).collect();
    }

    fn read(&self) -> Readings {
        let stat = |(id, pid): &(ProcessId, u32)| Some((*id, self.root.as_ref()?.stat(*pid)?));
        self.living.iter().filter_map(stat).collect()
    }

    pub fn before_last_snapshot(&mut self, command: Option<libc::rusage>) {
        self.before_end = self.read();
        self.command = command;
    }

    /// Call it just after the last snapshot.
    pub fn checks(&self, window: &Window) -> Vec<Check> {
        // The scheduler leaves out of a thread's CPU time what a hypervisor took; the ledger cannot.
        let stolen = stolen_seconds() - self.stolen_before;
        if let Some(usage) = self.command {
            return against_rusage(window, &usage, stolen);
        }
        let (mut least, mut most, mut ledger) = ([0.0; 2], [0.0; 2], Usage::default());
        let mut compared = 0.0;
        let tick = tick_seconds();
        for (id, after_end) in self.read() {
            let at_start = |readings: &Readings| match readings.get(&id) {
                Some(stat) => Some(*stat),
                None => (!self.older.contains(&id)).then(Stat::default),
            };
            let (Some(early), Some(late), Some(before_end)) = (
                at_start(&self.start[0]),
                at_start(&self.start[1]),
                self.before_end.get(&id),
            ) else {
                continue;
            };
            for (sums, from, to) in [
                (&mut least, late, *before_end),
                (&mut most, early, after_end),
            ] {
                sums[0] += to.cpu_ticks.saturating_sub(from.cpu_ticks) as f64 * tick;
                sums[1] += to.faults.saturating_sub(from.faults) as f64;
            }
            ledger += &window.processes[&id].usage;
            compared += 1.0;
        }
        if compared == 0.0 {
            return Vec::new();
        }
        // Each process's two times are rounded to ticks; the errors add up like a random walk.
        let rounding = 3.0 * tick * f64::sqrt(compared);
        vec![
            cpu_check(&ledger, least[0], most[0], rounding, stolen),
            count_check(Total::Faults, ledger.all_faults(), least[1], most[1]),
        ]
    }
}

fn tick_seconds() -> f64 {
    1.0 / rustix::param::clock_ticks_per_second() as f64
}

fn stolen_seconds() -> f64 {
    Root::default().stolen_ticks().unwrap_or(0) as f64 * tick_seconds()
}

fn against_rusage(window: &Window, kernel: &libc::rusage, stolen: f64) -> Vec<Check> {
    let targets = window.detailed();
    let ledger = Usage::sum(targets.iter().map(|(_, process)| &process.usage));
    // The kernel's account leaves out descendants that nobody waited for.
    let most = |least: f64| {
        if targets.len() > 1 {
            f64::INFINITY
        } else {
            least
        }
    };
    let cpu: f64 = [kernel.ru_utime, kernel.ru_stime]
        .iter()
        .map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
        .sum();
    let (fault_count, read) = (
        (kernel.ru_minflt + kernel.ru_majflt) as f64,
        kernel.ru_inblock as f64 * 512.0,
    );
    let mut checks = vec![
        cpu_check(&ledger, cpu, most(cpu), 0.02, stolen),
        count_check(
            Total::Faults,
            ledger.all_faults(),
            fault_count,
            most(fault_count),
        ),
    ];
    if window.sources.has(Figure::BlockBytes) {
        checks.push(count_check(
            Total::ReadBytes,
            ledger.block_bytes[Direction::Read],
            read,
            most(read),
        ));
    }
    checks
}

fn middle(least: f64, most: f64) -> f64 {
    if most.is_finite() {
        least.midpoint(most)
    } else {
        least
    }
}

fn cpu_check(usage: &Usage, least: f64, most: f64, rounding: f64, stolen: f64) -> Check {
    // The scheduler counts part of each wake-up as CPU time, whereas the ledger counts it as
    // run-queue time.
    let waking = usage.preemptor_ns[Preemptor::IdleCpu] + 10_000 * usage.voluntary_switches;
    let ledger = seconds(usage.time_ns[Cause::OnCpu]);
    let at_most = ledger + seconds(waking.min(usage.time_ns[Cause::RunQueue]));
    Check {
        total: Total::CpuSeconds,
        ledger,
        kernel: middle(least, most),
        agrees: at_most >= least * (1.0 - CPU_TOLERANCE) - rounding
            && ledger <= most * (1.0 + CPU_TOLERANCE) + rounding + stolen,
    }
}

fn count_check(total: Total, ledger: u64, least: f64, most: f64) -> Check {
    let ledger = ledger as f64;
    Check {
        total,
        ledger,
        kernel: middle(least, most),
        agrees: (least * (1.0 - COUNT_TOLERANCE)..=most * (1.0 + COUNT_TOLERANCE))
            .contains(&ledger),
    }
}
