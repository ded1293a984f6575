//! Cuts a window of the whole host down to its busiest processes and those that they blame. The
//! others are summed into one entry, so the totals do not change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::process::OTHER_PROCESSES;
use super::{Name, Process, ProcessId, SECOND_NS, Window};

const BUSIEST: usize = 256;
/// How long a process is kept after it was last busy. Dropping its quiet windows would inflate its
/// shares.
const LINGER_NS: u64 = 60 * SECOND_NS;
/// A process is busy if its weight is over one part in this many of the window.
const NOTICEABLE: u64 = 2000;
/// The id of the entry that sums the others. No real process has it.
const REST: ProcessId = ProcessId(u64::MAX - 1);
const FILES: usize = 32;

#[derive(Default)]
pub struct Trimmer {
    /// When each process was last busy, on the monotonic clock.
    seen: HashMap<ProcessId, u64>,
}

impl Trimmer {
    /// Trims a sum of trimmed windows again, if so many processes came and went that it has grown.
    pub fn bound(sum: &mut Window) {
        if sum.processes.len() > 2 * BUSIEST {
            *sum = Self::default().trim(sum);
        }
    }

    /// Every process in the result is marked as detailed, so that reports include it.
    pub fn trim(&mut self, window: &Window) -> Window {
        let now = window.start.steady_ns;
        self.seen
            .retain(|_, at| now.saturating_sub(*at) < LINGER_NS);
        let (short_lived, lasting): (Vec<_>, Vec<_>) = window
            .processes
            .iter()
            .partition(|(id, it)| it.exited && !self.seen.contains_key(id));
        let pools = pool(short_lived);
        let all = lasting
            .into_iter()
            .chain(&pools)
            .map(|(id, it)| (*id, it, it.weight()));
        let (mut all, earlier_rest): (Vec<_>, Vec<_>) = all.partition(|it| it.0 != REST);
        all.sort_by_key(|it| Reverse(it.2));

        let least = window.duration_ns / NOTICEABLE;
        let busy = || all.iter().take(BUSIEST).filter(|it| it.2 > least);
        let blamed = HashSet::<_>::from_iter(busy().flat_map(|it| blamed(it.1)));
        self.seen.extend(busy().map(|it| (it.0, now)));

        let mut rest = Process {
            name: Name::new(OTHER_PROCESSES),
            detailed: true,
            ..Process::default()
        };
        let (mut processes, mut folded) = (BTreeMap::new(), 0_u32);
        for (id, process, _) in all.into_iter().chain(earlier_rest) {
            if processes.len() < BUSIEST && (self.seen.contains_key(&id) || blamed.contains(&id)) {
                processes.insert(id, with_less_detail(process));
            } else {
                rest.usage += &process.usage;
                rest.threads = rest.threads.saturating_add(process.threads);
                folded = folded.saturating_add(process.count());
            }
        }
        rest.others = folded.saturating_sub(1);
        processes.extend((folded > 0).then_some((REST, rest)));

        let files = processes.values().flat_map(Process::all_files);
        let mut trimmed = Window {
            files: files
                .filter_map(|id| Some((id, window.files.get(&id)?.clone())))
                .collect(),
            processes,
            host: window.host.clone(),
            sources: window.sources.clone(),
            memory: window.memory.clone(),
            reuse: window.reuse.clone(),
            cpu_limits: window.cpu_limits.clone(),
            io_limits: window.io_limits.clone(),
            disks: window.disks.clone(),
            ..*window
        };
        trimmed.drop_unused_cgroups();
        trimmed
    }
}

/// Pools short-lived processes by name and cgroup. Each pool has the same id in every window.
fn pool(short_lived: Vec<(&ProcessId, &Process)>) -> BTreeMap<ProcessId, Process> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (id, process) in short_lived {
        alike
            .entry((&process.name, &process.cgroup))
            .or_default()
            .push((id, process));
    }
    let pool = |(like, members): (_, Vec<(&ProcessId, &Process)>)| match members[..] {
        [(id, only)] => (*id, only.clone()),
        _ => {
            let mut key = DefaultHasher::new();
            Hash::hash(&like, &mut key);
            let all = Process::together(members.iter().map(|it| it.1));
            (ProcessId(key.finish()), Process { pid: 0, ..all })
        }
    };
    alike.into_iter().map(pool).collect()
}

/// The processes that `process` waited for or was evicted by. They are kept even if they hardly
/// ran, as a slow reader or a lock's holder may not.
fn blamed(process: &Process) -> impl Iterator<Item = ProcessId> {
    let holders = process
        .waited
        .keys()
        .chain(process.waiting.keys())
        .filter_map(|it| it.holder);
    holders.chain(process.evicted_by.keys().copied())
}

fn with_less_detail(process: &Process) -> Process {
    let mut with_less_detail = Process {
        detailed: true,
        ..process.clone()
    };
    with_less_detail.keep_costliest_files(FILES);
    with_less_detail.by_thread_name.clear();
    with_less_detail
}

#[cfg(test)]
mod tests {
    use super::super::{Cause, Usage};
    use super::*;

    /// Each process by its key, its time on a CPU, and whether it has exited.
    fn second(at: u64, processes: impl IntoIterator<Item = (u64, u64, bool)>) -> Window {
        let mut window = Window {
            duration_ns: SECOND_NS,
            ..Window::default()
        };
        window.start = window.start.after(at * SECOND_NS);
        for (id, ns, exited) in processes {
            let process = window.processes.entry(ProcessId(id)).or_default();
            (process.usage.time_ns[Cause::OnCpu], process.usage.thread_ns) = (ns, SECOND_NS);
            (process.pid, process.exited) = (id as u32, exited);
        }
        window
    }

    fn total(window: &Window) -> (Usage, u32) {
        let all = || window.processes.values();
        (
            Usage::sum(all().map(|it| &it.usage)),
            all().map(Process::count).sum(),
        )
    }

    #[test]
    fn a_crowd_is_cut_to_the_busiest_and_totals_hold() {
        let window = second(0, (1..3000).map(|id| (id, id * 1000, id < 1000)));
        let trimmed = Trimmer::default().trim(&window);
        assert_eq!(total(&trimmed), total(&window));
        assert_eq!(trimmed.processes.len(), BUSIEST + 1);
        assert!(trimmed.processes.contains_key(&ProcessId(2999)));
        assert!(
            trimmed
                .processes
                .values()
                .any(|it| it.exited && it.count() == 999)
        );
    }

    #[test]
    fn one_that_falls_quiet_stays_for_a_minute() {
        let mut trimmer = Trimmer::default();
        let mut has = |at, ns| {
            trimmer
                .trim(&second(at, [(7, ns, false)]))
                .processes
                .contains_key(&ProcessId(7))
        };
        assert_eq!(
            [has(0, 0), has(1, SECOND_NS), has(60, 0), has(61, 0)],
            [false, true, true, false]
        );
    }
}
