//! All that one run of `attribute` has to say.

use super::{Cause, Finding, Name, Process, ProcessId, Tally, Window};

#[derive(Clone, Debug, Default)]
pub struct Attribution {
    /// What was watched, in words that are safe on a terminal: "pid 42", "the whole host".
    pub scope: String,
    pub whole_host: bool,
    pub window: Window,
    /// Worst first.
    pub findings: Vec<Finding>,
    pub timeline: Vec<Slice>,
    pub checks: Vec<Check>,
    /// Only when they were asked for.
    pub stacks: Option<Stacks>,
}

/// The targets over about a second.
#[derive(Clone, Debug, Default)]
pub struct Slice {
    pub start_ns: u64,
    pub duration_ns: u64,
    /// Without idle and parked time.
    pub active_ns: Tally<Cause, { Cause::COUNT }>,
    pub inserted_bytes: u64,
    pub evicted_bytes: u64,
    pub faults: u64,
}

/// One of the ledger's totals beside the kernel's own, from /proc.
#[derive(Clone, Debug)]
pub struct Check {
    /// `cpu_seconds`, `faults` or `read_bytes`.
    pub figure: &'static str,
    pub ledger: f64,
    pub kernel: f64,
    pub agrees: bool,
}

/// Off-CPU time by stack.
#[derive(Clone, Debug, Default)]
pub struct Stacks {
    pub folded: Vec<FoldedStack>,
    /// The share of that time whose user stack ends early, for want of frame pointers.
    pub cut_short: f64,
}

#[derive(Clone, Debug)]
pub struct FoldedStack {
    /// Outermost first: the cause, the process, user frames, kernel frames.
    pub frames: Vec<Name>,
    pub ns: u64,
}

impl Attribution {
    /// The targets: on the whole host those that lost or waited most first, else the most active.
    pub fn ranked(&self) -> Vec<(ProcessId, &Process)> {
        let mut targets = self.window.targets();
        if self.whole_host {
            targets.sort_by_cached_key(|(id, process)| {
                let worst = self
                    .findings
                    .iter()
                    .position(|finding| finding.processes.contains(id));
                let waited = process.usage.active_ns() - process.usage.time_ns[Cause::OnCpu];
                (worst.unwrap_or(usize::MAX), std::cmp::Reverse(waited))
            });
        }
        targets
    }
}
