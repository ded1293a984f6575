//! Adds to a window the I/O limits of the processes that waited for storage, and the disks that it
//! refers to.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use pagestall_model::{Cause, Name, Usage, Window};

use super::cgroups::Cgroups;
use crate::observe::host::Root;

/// The most cgroups whose limits are read in one round.
const MAX_CGROUPS: usize = 64;
/// How long a limit's last count is remembered.
const MEMORY_NS: u64 = 60_000_000_000;

pub struct Limits {
    root: Root,
    /// Each limit's last count, and when that was read.
    counts: HashMap<Name, (u64, u64)>,
}

impl Limits {
    pub fn new(root: &Root) -> Self {
        Self {
            root: root.clone(),
            counts: HashMap::new(),
        }
    }

    pub fn fill(&mut self, window: &mut Window, cgroups: &mut Cgroups) {
        self.fill_io_limits(window, cgroups);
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

    fn fill_io_limits(&mut self, window: &mut Window, cgroups: &mut Cgroups) {
        let now = window.start.steady_ns + window.duration_ns;
        let waited =
            |it: &Usage| Usage::blocked_on_storage(&it.time_ns) + it.time_ns[Cause::IoUring];
        let waiters = window.processes.iter_mut();
        let mut waiters =
            Vec::from_iter(waiters.filter(|(_, it)| it.job.is_none() && waited(&it.usage) > 0));
        waiters.sort_by_key(|(_, it)| Reverse((it.detailed, waited(&it.usage))));
        let mut keys = HashMap::new();
        for (id, process) in waiters {
            let has_room = |it: &u64| keys.len() < MAX_CGROUPS || keys.contains_key(it);
            let Some(cgroup) = cgroups.io_cgroup(*id).filter(has_room) else {
                continue;
            };
            let keys = keys.entry(cgroup).or_insert_with(|| {
                let limits = cgroups.io_limits(cgroup).into_iter();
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
