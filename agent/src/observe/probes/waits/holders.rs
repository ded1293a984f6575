//! Finds the holders for waits that have no waker: whoever holds the file lock now, or has the read
//! end of the pipe.

use std::collections::{HashMap, HashSet};

use pagestall_ledger::records::OpenRecord;
use pagestall_ledger::tables::WaitKey;
use pagestall_model::{FileId, ProcessId, What, Window};

use super::key::awaited;
use crate::observe::host::Root;
use crate::observe::probes::programs::Programs;
use crate::observe::probes::rate_limiter::RateLimiter;
use crate::observe::probes::{hooks, sys};

type ByFile = HashMap<FileId, Vec<ProcessId>>;

/// A search that is too costly to make in every round, and its last result.
#[derive(Default)]
struct Search {
    limiter: RateLimiter,
    found: ByFile,
}

impl Search {
    fn renew<'a>(
        &mut self,
        keys: impl Iterator<Item = &'a WaitKey>,
        search: impl FnOnce(&mut ByFile),
    ) {
        let wanted = ByFile::from_iter(keys.map(|key| (key.object.file, Vec::new())));
        if wanted.is_empty() {
            self.found = wanted;
        } else if let Some(began) = self.limiter.begin() {
            self.found = wanted;
            search(&mut self.found);
            self.limiter.end(began);
        }
    }

    fn of(&self, key: &WaitKey) -> impl Iterator<Item = u64> + use<'_> {
        self.found
            .get(&key.object.file)
            .into_iter()
            .flatten()
            .map(|it| it.0)
    }
}

pub struct Holders {
    root: Root,
    lockers: Search,
    /// Who has each file, or the read end of each pipe, open.
    openers: Search,
}

impl Holders {
    pub fn new(root: &Root) -> Self {
        Self {
            root: root.clone(),
            lockers: Search::default(),
            openers: Search::default(),
        }
    }

    pub fn find<'a>(
        &mut self,
        waits: impl Iterator<Item = &'a mut WaitKey>,
        window: &Window,
        programs: &mut Programs,
    ) {
        let is_lock = |key: &WaitKey| matches!(awaited(key).what, What::FileLock | What::Retry);
        let mut waits = Vec::from_iter(waits.filter(|key| {
            key.object.file != FileId::default()
                && (is_lock(key) || awaited(key).what == What::Pipe)
        }));
        let waiters = HashSet::<_>::from_iter(waits.iter().map(|it| (it.process, it.object.file)));

        let locks = waits.iter().map(|it| &**it).filter(|it| is_lock(it));
        (self.lockers).renew(locks, |found| find_lockers(&self.root, window, found));
        for key in &mut waits {
            key.holder = self
                .lockers
                .of(key)
                .find(|it| *it != key.process)
                .unwrap_or(0);
        }

        // The kernel names no living process for a lock of an open file description, or for one that a
        // shell took with flock(1). The holder has the file open, so it is known if nobody else has,
        // other than the waiters.
        waits.retain(|key| key.holder == 0 && awaited(key).what != What::Retry);
        (self.openers).renew(waits.iter().map(|it| &**it), |found| {
            find_openers(programs, found)
        });
        let mut known = HashMap::new();
        for key in waits {
            key.holder = *known.entry(key.object.file).or_insert_with(|| {
                let others = self
                    .openers
                    .of(key)
                    .filter(|it| !waiters.contains(&(*it, key.object.file)));
                let others = Vec::from_iter(others);
                let is_inherited = |id: &&u64| {
                    let parent = window
                        .processes
                        .get(&ProcessId(**id))
                        .and_then(|it| it.parent);
                    parent.is_some_and(|it| others.contains(&it.0))
                };
                match Vec::from_iter(others.iter().filter(|it| !is_inherited(it)))[..] {
                    [only] => *only,
                    [first, ..] if !is_lock(key) => *first,
                    _ => 0,
                }
            });
        }
    }
}

fn find_lockers(root: &Root, window: &Window, found: &mut ByFile) {
    let own_proc = root.has_own_proc();
    let living = window
        .processes
        .iter()
        .filter(|(_, it)| !it.exited && own_proc);
    let by_pid: HashMap<_, _> = living.map(|(id, it)| (it.pid, *id)).collect();
    let locks = root.locks();
    for (file, holders) in found {
        // overlayfs lists its own device.
        let on_it = locks
            .iter()
            .filter(|it| it.1 == file.inode && (it.0 == file.major_minor() || it.0.0 == 0));
        holders.extend(on_it.filter_map(|it| by_pid.get(&it.2)));
    }
}

fn find_openers(programs: &mut Programs, found: &mut ByFile) {
    if hooks::is_on(&programs.hooks, "open_files") {
        _ = programs.iterate("open_files", size_of::<OpenRecord>(), |bytes| {
            let open: OpenRecord = sys::from_prefix(bytes);
            // A process's descriptors come together.
            if let Some(openers) = found.get_mut(&open.file)
                && openers.last() != Some(&ProcessId(open.process))
            {
                openers.push(ProcessId(open.process));
            }
        });
    }
}
