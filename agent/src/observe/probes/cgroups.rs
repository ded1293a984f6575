//! From the cgroup ids that the kernel side reports to paths, limits and counters.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::threads::advance;
use crate::model::{CpuGroup, Name, ProcessId, Window};
use crate::observe::host::Root;
use crate::observe::host::cgroup::Hierarchy;

/// The cgroups of one controller, by id.
struct Tree {
    hierarchy: Option<Hierarchy>,
    known: HashMap<u64, Known>,
    /// Walks that find nothing new are spaced out, to take at most a hundredth of the time.
    next_walk: Instant,
}

struct Known {
    directory: PathBuf,
    path: Name,
    /// Counters as last reported. Zero for a cgroup made after the start; else unknown until read.
    reported: Option<[u64; 2]>,
    present: bool,
}

impl Tree {
    fn new(root: &Root, controller: &str) -> Self {
        let mut tree = Self {
            hierarchy: Hierarchy::of(root, controller),
            known: HashMap::new(),
            next_walk: Instant::now(),
        };
        tree.walk(None);
        tree
    }

    fn walk(&mut self, reported: Option<[u64; 2]>) {
        let Some(hierarchy) = &self.hierarchy else {
            return;
        };
        let found = hierarchy.directories();
        // A removed cgroup stays for one more walk: its processes' last records may be on their way.
        self.known.retain(|id, known| {
            std::mem::replace(&mut known.present, found.contains_key(id)) || known.present
        });
        for (id, directory) in found {
            self.known.entry(id).or_insert_with(|| Known {
                path: hierarchy.path_of(&directory),
                directory,
                reported,
                present: true,
            });
        }
    }

    fn learn(&mut self, id: u64) {
        if id == 0 || self.known.contains_key(&id) || Instant::now() < self.next_walk {
            return;
        }
        let started = Instant::now();
        self.walk(Some([0; 2]));
        let patience = if self.known.contains_key(&id) { 0 } else { 100 };
        self.next_walk =
            Instant::now() + (started.elapsed() * patience).min(Duration::from_secs(2));
    }
}

impl Known {
    fn growth(&mut self, now: [u64; 2]) -> [u64; 2] {
        let reported = self.reported.get_or_insert(now);
        [0, 1].map(|i| advance(&mut reported[i], now[i]))
    }
}

pub struct Cgroups {
    root: Root,
    memory: Tree,
    cpu: Tree,
    /// Each process's memory and CPU cgroup in this round.
    members: HashMap<ProcessId, (u64, u64)>,
}

impl Cgroups {
    pub fn new(root: &Root) -> Self {
        Self {
            root: root.clone(),
            memory: Tree::new(root, "memory"),
            cpu: Tree::new(root, "cpu"),
            members: HashMap::new(),
        }
    }

    /// Looks the ids up at once, while a short-lived cgroup is still there.
    pub fn place(&mut self, process: ProcessId, memory: u64, cpu: u64) {
        if self.members.insert(process, (memory, cpu)) != Some((memory, cpu)) {
            self.memory.learn(memory);
            self.cpu.learn(cpu);
        }
    }

    /// Gives each process its cgroups, and `window` the figures of those.
    pub fn fill(&mut self, window: &mut Window) {
        let host = self.root.meminfo();
        window.host.memory_bytes = host.total;
        let mut limits: HashMap<u64, Option<Name>> = HashMap::new();
        let mut read = std::collections::HashSet::new();
        for (id, (memory, cpu)) in std::mem::take(&mut self.members) {
            let Some(process) = window.processes.get_mut(&id) else {
                continue;
            };
            if let (Some(hierarchy), Some(known)) =
                (&self.memory.hierarchy, self.memory.known.get_mut(&memory))
            {
                process.cgroup = Some(known.path.clone());
                if read.insert(memory)
                    && let Some(mut group) = hierarchy.memory(&known.directory, host)
                {
                    group.refault_bytes =
                        group.refault_bytes.map(|bytes| known.growth([bytes, 0])[0]);
                    window.memory.insert(known.path.clone(), group);
                }
            }
            let limit = limits
                .entry(cpu)
                .or_insert_with(|| self.cpu_limit(cpu, &mut window.cpu_limits));
            process.cpu_cgroup = limit.clone();
        }
    }

    fn cpu_limit(&mut self, id: u64, limits: &mut BTreeMap<Name, CpuGroup>) -> Option<Name> {
        let known = self.cpu.known.get_mut(&id)?;
        let (path, mut group) = self.cpu.hierarchy.as_ref()?.cpu_limit(&known.directory)?;
        // A new cgroup's counters start at zero, but not those of an older one above it.
        if known.reported == Some([0; 2]) && path != known.path {
            known.reported = None;
        }
        [group.throttled_ns, group.throttled_periods] =
            known.growth([group.throttled_ns, group.throttled_periods]);
        let entry = limits.entry(path.clone()).or_default();
        if group.throttled_ns >= entry.throttled_ns {
            *entry = group;
        }
        Some(path)
    }
}
