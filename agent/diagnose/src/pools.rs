//! Which processes are judged, how they are pooled, and how large a pool's stall must be.

use std::collections::BTreeMap;

use pagestall_model::{Process, ProcessId, SECOND_NS, Window};

use super::Explained;

/// The least thread time that a finding must cost, however short the window.
const LEAST_LOST_NS: u64 = 50_000_000;

/// The user processes that `considered` picks and that ran or waited for something.
pub fn active<'a>(
    explained: &'a Explained,
    considered: impl Fn(&Process) -> bool,
) -> impl Iterator<Item = (ProcessId, &'a Process)> {
    let all = explained
        .window
        .processes
        .iter()
        .map(|(id, process)| (*id, process));
    all.filter(move |(id, it)| {
        it.job.is_none()
            && !it.is_remainder()
            && considered(it)
            && (it.usage.active_ns() > 0 || !explained.waits(*id).is_empty())
    })
}

/// The [`active`] processes, grouped by name and cgroup.
pub fn by_name_and_cgroup(
    explained: &Explained,
    considered: impl Fn(&Process) -> bool,
) -> Vec<Vec<ProcessId>> {
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for (id, process) in active(explained, considered) {
        let key = (&process.name, &process.cgroup);
        pools.entry(key).or_default().push(id);
    }
    pools.into_values().collect()
}

/// The sum of a pool's members.
pub fn together(window: &Window, members: &[ProcessId]) -> Process {
    Process::together(members.iter().map(|id| &window.processes[id]))
}

/// The least thread time that a finding must cost in this window.
pub fn least_lost_ns(window: &Window) -> u64 {
    LEAST_LOST_NS.max(reference_ns(window) / 20)
}

/// The length of the window, capped at a minute, against which a stall's size is measured. The cap
/// keeps a short stall from vanishing in a report of the hour around it.
pub fn reference_ns(window: &Window) -> u64 {
    window.duration_ns.min(60 * SECOND_NS)
}
