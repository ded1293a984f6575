//! Adds to a window the I/O limits of the processes that waited for storage, and the disks that it
//! refers to.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use pagestall_model::{Cause, Name, Usage, Window};

use crate::observe::host::Root;
use crate::observe::host::cgroup::Hierarchy;

/// The most processes whose cgroup is looked up in one round.
const MAX_PROCESSES: usize = 64;
/// How long a limit's last count is remembered.
const MEMORY_NS: u64 = 60_000_000_000;

pub struct Limits {
    root: Root,
    /// `None` if there is no I/O controller, or if `/proc` belongs to another PID namespace.
    hierarchy: Option<Hierarchy>,
    /// Each limit's last count, and when that was read.
    counts: HashMap<Name, (u64, u64)>,
}

impl Limits {
    pub fn new(root: &Root) -> Self {
        Self {
            root: root.clone(),
            hierarchy: Hierarchy::of(root, "blkio").filter(|_| root.has_own_proc()),
            counts: HashMap::new(),
        }
    }

    pub fn fill(&mut self, window: &mut Window) {
        self.fill_io_limits(window);
        let processes = window.processes.values();
        let of_requests = processes.clone().flat_map(|it| it.disk_ns.keys().copied());
        let read = processes
            .flat_map(|it| &it.files)
            .filter(|it| it.1.counts.inserted_bytes > 0);
        let limited = window.io_limits.values().map(|it| it.device);
        let devices =
            BTreeSet::from_iter(of_requests.chain(read.map(|it| it.0.device)).chain(limited));
        window.disks = devices
            .into_iter()
            .map(|it| (it, self.root.disk(it)))
            .collect();
        window.host.huge_pages = self.root.huge_pages().unwrap_or_default();
    }

    fn fill_io_limits(&mut self, window: &mut Window) {
        let Some(hierarchy) = &self.hierarchy else {
            return;
        };
        let now = window.start.steady_ns + window.duration_ns;
        let waited =
            |it: &Usage| Usage::blocked_on_storage(&it.time_ns) + it.time_ns[Cause::IoUring];
        let waiters = window.processes.values_mut();
        let mut waiters =
            Vec::from_iter(waiters.filter(|it| it.job.is_none() && waited(&it.usage) > 0));
        waiters.sort_by_key(|it| Reverse((it.detailed, waited(&it.usage))));
        let mut keys = HashMap::new();
        for process in waiters.into_iter().take(MAX_PROCESSES) {
            let Some(directory) = hierarchy.directory_of_process(&self.root, process.pid) else {
                continue;
            };
            let keys = keys.entry(directory).or_insert_with_key(|directory| {
                let limits = hierarchy.io_limits(directory).into_iter();
                Vec::from_iter(limits.map(|mut limit| {
                    let key = Name::new(format!(
                        "{} {} {}",
                        limit.cgroup, limit.setting, limit.device
                    ));
                    let before = self.counts.insert(key.clone(), (limit.used, now));
                    let (count, then) = before.unwrap_or((limit.used, now));
                    (limit.used, limit.watched_ns) = (limit.used.saturating_sub(count), now - then);
                    window.io_limits.entry(key.clone()).or_insert(limit);
                    key
                }))
            });
            process.io_limits.clone_from(keys);
        }
        self.counts.retain(|_, (_, then)| now - *then < MEMORY_NS);
    }
}
