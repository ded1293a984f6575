//! Maps the cgroup ids that the kernel side reports to paths, limits and counters.
//!
//! An id is the same everywhere, whereas `/proc/PID/cgroup` gives paths relative to the reader's
//! cgroup namespace.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use aya::maps::{MapData, RingBuf};
use pagestall_ledger::records::CgroupRecord;
use pagestall_ledger::thread::Identity;
use pagestall_model::{CpuGroup, IoLimit, Name, ProcessId, Window};

use super::rate_limiter::RateLimiter;
use super::sys;
use super::threads::advance;
use crate::observe::host::Root;
use crate::observe::host::cgroup::{Hierarchy, MemoryLimit};

/// The tree is walked to find removed cgroups once it has doubled in size and grown by this many
/// more.
const MADE_BETWEEN_WALKS: usize = 1024;

/// The cgroups of one controller, by id. The kernel side reports new ones, so the whole tree is
/// walked only if such a report was lost, or to forget removed cgroups.
struct Tree {
    hierarchy: Option<Hierarchy>,
    hierarchy_id: Option<u64>,
    known: HashMap<u64, Known>,
    known_after_walk: usize,
    searches: RateLimiter,
}

struct Known {
    directory: PathBuf,
    path: Name,
    /// The counters as last reported. They start at zero for a cgroup that was created after the
    /// probes started, and are otherwise unknown until they are first read.
    reported: Option<[u64; 2]>,
    present: bool,
}

impl Tree {
    fn new(root: &Root, controller: &str) -> Self {
        let hierarchy = Hierarchy::of(root, controller);
        let mut tree = Self {
            hierarchy_id: hierarchy.as_ref().and_then(|it| it.id(root)),
            hierarchy,
            known: HashMap::new(),
            known_after_walk: 0,
            searches: RateLimiter::default(),
        };
        tree.walk(None);
        tree
    }

    fn walk(&mut self, reported: Option<[u64; 2]>) {
        let found = self.hierarchy.as_ref().map(Hierarchy::directories);
        let found = found.unwrap_or_default();
        // A removed cgroup stays for one more walk: its processes' last records may be on their way.
        self.known.retain(|id, known| {
            std::mem::replace(&mut known.present, found.contains_key(id)) || known.present
        });
        self.known_after_walk = found.len();
        for (id, directory) in found {
            self.add(id, directory, reported);
        }
    }

    fn add(&mut self, id: u64, directory: PathBuf, reported: Option<[u64; 2]>) {
        if let Some(hierarchy) = &self.hierarchy {
            self.known.entry(id).or_insert_with(|| Known {
                path: hierarchy.path_of(&directory),
                directory,
                reported,
                present: true,
            });
        }
    }

    fn note_new(&mut self, new: &CgroupRecord) {
        if self.hierarchy_id == Some(new.hierarchy)
            && let Some(parent) = self.known.get(&new.parent)
        {
            let name = Name::from_c(&new.name);
            let directory = parent.directory.join(OsStr::from_bytes(name.bytes()));
            self.add(new.id, directory, Some([0; 2]));
        }
    }

    fn lacks(&self, id: u64) -> bool {
        id != 0 && !self.known.contains_key(&id)
    }

    fn search(&mut self, id: u64) {
        if self.lacks(id)
            && let Some(began) = self.searches.begin()
        {
            self.walk(Some([0; 2]));
            self.searches.end(began);
        }
    }

    fn forget_removed(&mut self) {
        let present = self.known.values().filter(|known| known.present).count();
        if present > 2 * self.known_after_walk + MADE_BETWEEN_WALKS {
            self.walk(Some([0; 2]));
        }
    }

    /// The cgroup `id`, unless it has been removed or replaced by another at the same path.
    fn living(&mut self, id: u64) -> Option<(&Hierarchy, &mut Known)> {
        let known = self.known.get_mut(&id)?;
        let is_there = known.directory.metadata().is_ok_and(|it| it.ino() == id);
        Some((self.hierarchy.as_ref()?, known)).filter(|_| is_there)
    }
}

impl Known {
    fn growth(&mut self, now: [u64; 2]) -> [u64; 2] {
        let reported = self.reported.get_or_insert(now);
        [0, 1].map(|i| advance(&mut reported[i], now[i]))
    }
}

pub struct Cgroups {
    pub ring: RingBuf<MapData>,
    root: Root,
    memory: Tree,
    cpu: Tree,
    /// `None` if the I/O controller shares the memory controller's tree, as it does under v2.
    io: Option<Tree>,
    /// Each process's memory, CPU and I/O cgroup in this round.
    members: HashMap<ProcessId, [u64; 3]>,
    /// Each process's I/O cgroup in the window that was filled last.
    io_cgroups: BTreeMap<ProcessId, u64>,
}

impl Cgroups {
    pub fn new(root: &Root, ring: RingBuf<MapData>) -> Self {
        let mount = |controller| Hierarchy::of(root, controller).map(|it| it.directory);
        Self {
            ring,
            root: root.clone(),
            memory: Tree::new(root, "memory"),
            cpu: Tree::new(root, "cpu"),
            io: (mount("blkio") != mount("memory")).then(|| Tree::new(root, "blkio")),
            members: HashMap::new(),
            io_cgroups: BTreeMap::new(),
        }
    }

    fn trees(&mut self) -> impl Iterator<Item = &mut Tree> {
        [&mut self.memory, &mut self.cpu]
            .into_iter()
            .chain(&mut self.io)
    }

    fn io_tree(&mut self) -> &mut Tree {
        self.io.as_mut().unwrap_or(&mut self.memory)
    }

    /// Reads the reports of new cgroups.
    pub fn drain(&mut self) {
        for _ in 0..MADE_BETWEEN_WALKS {
            let Some(new) = self.ring.next().map(|it| sys::from_prefix(&it)) else {
                break;
            };
            self.trees().for_each(|tree| tree.note_new(&new));
        }
    }

    /// Notes a process's cgroups. The ids are resolved at once, while a short-lived cgroup still
    /// exists.
    pub fn place(&mut self, process: ProcessId, identity: &Identity) {
        let ids @ [memory, cpu, _] = [
            identity.memory_cgroup,
            identity.cpu_cgroup,
            identity.io_cgroup,
        ];
        let is_new = self.members.insert(process, ids) != Some(ids);
        if is_new && (self.memory.lacks(memory) || self.cpu.lacks(cpu)) {
            self.drain();
            self.memory.search(memory);
            self.cpu.search(cpu);
        }
    }

    pub fn memory_path(&self, id: u64) -> Option<Name> {
        Some(self.memory.known.get(&id)?.path.clone())
    }

    pub fn memory_limits(&mut self, id: u64) -> Vec<MemoryLimit> {
        let found = self.memory.living(id);
        found.map_or(Vec::new(), |(all, it)| all.reached_limits(&it.directory))
    }

    /// The id of the I/O cgroup of a process in the window that was filled last.
    pub fn io_cgroup(&self, process: ProcessId) -> Option<u64> {
        self.io_cgroups.get(&process).copied()
    }

    /// That window's processes in the I/O cgroup `id`.
    pub fn io_members(&self, id: u64) -> impl Iterator<Item = ProcessId> {
        let members = self.io_cgroups.iter().filter(move |it| *it.1 == id);
        members.map(|it| *it.0)
    }

    /// The I/O limits that bind the cgroup `id`, each with its use since its own cgroup was made.
    pub fn io_limits(&mut self, id: u64) -> Vec<IoLimit> {
        let tree = self.io_tree();
        tree.search(id);
        let found = tree.living(id);
        found.map_or(Vec::new(), |(all, it)| all.io_limits(&it.directory))
    }

    /// Sets each process's cgroups, and adds those cgroups' figures to `window`.
    pub fn fill(&mut self, window: &mut Window) {
        let host = self.root.meminfo();
        window.host.memory_bytes = host.total;
        let mut limits: HashMap<u64, Option<Name>> = HashMap::new();
        let mut read = HashSet::new();
        self.io_cgroups = self
            .members
            .iter()
            .map(|(id, [.., io])| (*id, *io))
            .collect();
        for (id, [memory, cpu, _]) in std::mem::take(&mut self.members) {
            let Some(process) = window.processes.get_mut(&id) else {
                continue;
            };
            process.cgroup = self.memory_path(memory);
            if read.insert(memory)
                && let Some((hierarchy, known)) = self.memory.living(memory)
                && let Some(mut group) = hierarchy.memory(&known.directory, host)
            {
                group.refault_bytes = group.refault_bytes.map(|bytes| known.growth([bytes, 0])[0]);
                window.memory.insert(known.path.clone(), group);
            }
            let limit = limits
                .entry(cpu)
                .or_insert_with(|| self.cpu_limit(cpu, &mut window.cpu_limits));
            process.cpu_cgroup = limit.clone();
        }
        self.trees().for_each(Tree::forget_removed);
    }

    fn cpu_limit(&mut self, id: u64, limits: &mut BTreeMap<Name, CpuGroup>) -> Option<Name> {
        let (hierarchy, known) = self.cpu.living(id)?;
        let (path, mut group) = hierarchy.cpu_limit(&known.directory)?;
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
