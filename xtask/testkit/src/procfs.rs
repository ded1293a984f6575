//! What the kernel shows of a process, read from outside.

use std::collections::BTreeMap;
use std::fs;

use crate::process::wait_for;

/// Under the names that a workload gives them in its own account.
pub type Counts = BTreeMap<&'static str, f64>;

/// Its main thread's. None once the process is gone.
pub fn counts(pid: u32) -> Option<Counts> {
    let file = |name| {
        // A process's name need not be UTF-8.
        let bytes = fs::read(format!("/proc/{pid}/{name}")).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let (schedstat, status) = (file("schedstat")?, file("status")?);
    let number = |text: Option<&str>| text.unwrap().trim().parse::<f64>().unwrap();
    let seconds = |column| number(schedstat.split(' ').nth(column)) / 1e9;
    let field = |key| number(status.lines().find_map(|line| line.strip_prefix(key)));
    Some(Counts::from([
        ("on_cpu", seconds(0)),
        ("run_queue", seconds(1)),
        ("voluntary_switches", field("voluntary_ctxt_switches:")),
        ("involuntary_switches", field("nonvoluntary_ctxt_switches:")),
    ]))
}

/// The fields of a `stat` file that follow the name.
fn stat(path: &str) -> Vec<String> {
    let bytes = fs::read(path).unwrap();
    let rest = bytes.rsplit(|byte| *byte == b')').next().unwrap();
    String::from_utf8_lossy(rest)
        .split_whitespace()
        .map(String::from)
        .collect()
}

pub fn cpu_seconds(pid: u32) -> f64 {
    let ticks = stat(&format!("/proc/{pid}/stat"))
        .into_iter()
        .skip(11)
        .take(2);
    let ticks: f64 = ticks.map(|it| it.parse::<f64>().unwrap()).sum();
    ticks / rustix::param::clock_ticks_per_second() as f64
}

/// Until its main thread sleeps, as a workload's does at its gate.
pub fn wait_until_asleep(pid: u32) {
    let state = || stat(&format!("/proc/{pid}/task/{pid}/stat")).swap_remove(0);
    wait_for("a sleep", || (state() == "S").then_some(()));
}
