//! The kernel's counts for a process's main thread, read from outside.

use std::collections::BTreeMap;
use std::fs;

/// Under the names that a workload gives them in its own account.
pub type Counts = BTreeMap<&'static str, f64>;

/// None once the process is gone.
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
