//! Reads what threads waited for, and the targets' stacks, from the kernel side.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use pagestall_ledger::clock::Wait;
use pagestall_ledger::records::{OpenRecord, StackRecord, ThreadRecord};
use pagestall_ledger::tables::{WaitKey, WaitTotals, waited};
use pagestall_model::{
    self as model, Awaited, Cause, FileId, HolderWas, ProcessId, Turns, Waited, WaitedFor, What,
    Window, cut_waits,
};

use super::programs::Programs;
use super::rate_limiter::RateLimiter;
use super::tables::Counters;
use super::{hooks, sys};
use crate::observe::host::Root;

/// The most distinct waits that are kept for a process in one window.
const MAX_WAITS: usize = 32;
/// An open wait this long may never end, so its holder is searched for.
const STUCK_NS: u64 = 100_000_000;

pub type WaitRecords = Vec<(WaitKey, WaitTotals)>;

pub struct Waits {
    table: Counters<WaitKey, { size_of::<WaitTotals>() / 8 }>,
    /// The ended waits that have a stack or a site, until the caller takes them.
    pub ended: WaitRecords,
    /// The targets' waits that were in progress at the last snapshot.
    pub open: WaitRecords,
    root: Root,
    searches: [RateLimiter; 2],
    /// The results of the last searches: who has a lock on each file, and who can read each pipe.
    holders: [HashMap<FileId, Vec<ProcessId>>; 2],
}

pub fn awaited(key: &WaitKey) -> Awaited {
    Awaited {
        what: What::from_index(key.object.what).unwrap_or_default(),
        object: Some(key.object.file).filter(|it| *it != FileId::default()),
        descriptor: key.object.descriptor.checked_sub(1),
        holder: Some(ProcessId(key.holder)).filter(|it| it.0 != 0),
        holder_was: HolderWas::from_index(key.holder_was.into()).unwrap_or_default(),
        turns: Turns::from_index(key.turns.into()).unwrap_or_default(),
    }
}

impl Waits {
    pub fn new(root: &Root, programs: &mut Programs, capacity: u32) -> Result<Self> {
        Ok(Self {
            table: Counters::new("waits", programs.take_map("WAITS")?, capacity)?,
            ended: Vec::new(),
            open: Vec::new(),
            root: root.clone(),
            searches: Default::default(),
            holders: Default::default(),
        })
    }

    /// Begins a snapshot.
    pub fn read(&mut self) -> Result<WaitRecords> {
        self.open.clear();
        let reading = self.table.read()?;
        Ok(self.table.growth(reading))
    }

    pub fn add_open(&mut self, thread: &ThreadRecord, wait: &Wait) {
        let (stamp, record) = (&thread.stamp, &thread.record);
        if record.identity.target != 0 && wait.slept + wait.queued > 0 {
            let key = WaitKey {
                process: record.identity.process,
                stack: if record.stack == 0 {
                    stamp.site
                } else {
                    record.stack
                },
                cause: wait.cause.into(),
                object: stamp.object,
                ..WaitKey::default()
            };
            let is_parked = wait.cause == Cause::Futex as u8;
            let parked = if is_parked { wait.slept } else { 0 };
            self.open.push((key, [wait.slept, wait.queued, parked, 1]));
        }
    }

    /// Ends the snapshot.
    pub fn fill(&mut self, mut ended: WaitRecords, window: &mut Window, programs: &mut Programs) {
        self.find_holders(&mut ended, window, programs);
        for (waits, is_open) in [(&ended, false), (&self.open, true)] {
            for (key, totals) in waits {
                if let Some(process) = window.processes.get_mut(&ProcessId(key.process)) {
                    add(
                        if is_open {
                            &mut process.waiting
                        } else {
                            &mut process.waited
                        },
                        key,
                        totals,
                    );
                }
            }
        }
        self.ended
            .extend(ended.into_iter().filter(|(key, _)| key.stack != 0));
    }

    /// Finds the holders for the targets' waits that have no waker: whoever holds the file lock
    /// now, or has the read end of the pipe.
    fn find_holders(&mut self, ended: &mut WaitRecords, window: &Window, programs: &mut Programs) {
        let retries = ended
            .iter_mut()
            .filter(|(key, _)| key.object.what == What::Retry as u32);
        let stuck = self
            .open
            .iter_mut()
            .filter(|(_, totals)| totals[waited::ASLEEP_NS] >= STUCK_NS);
        let mut unheld = [Vec::new(), Vec::new()];
        for (key, _) in retries
            .chain(stuck)
            .filter(|(key, _)| key.object.file != FileId::default())
        {
            match awaited(key).what {
                What::FileLock | What::Retry => unheld[0].push(key),
                What::Pipe => unheld[1].push(key),
                _ => {}
            }
        }
        for (kind, unheld) in unheld.into_iter().enumerate().filter(|it| !it.1.is_empty()) {
            let (holders, search) = (&mut self.holders[kind], &mut self.searches[kind]);
            if let Some(began) = search.begin() {
                *holders = unheld
                    .iter()
                    .map(|key| (key.object.file, Vec::new()))
                    .collect();
                match kind {
                    0 => find_locks(&self.root, window, holders),
                    _ => find_readers(programs, holders),
                }
                search.end(began);
            }
            for key in unheld {
                let others = holders.get(&key.object.file).into_iter().flatten();
                key.holder = others
                    .map(|it| it.0)
                    .find(|it| *it != key.process)
                    .unwrap_or(0);
            }
        }
    }

    pub fn status(&self) -> model::Table {
        self.table.table.status()
    }
}

fn add(waits: &mut WaitedFor, key: &WaitKey, totals: &WaitTotals) {
    let (awaited, count) = (awaited(key), totals[waited::COUNT]);
    let ns = match awaited.what {
        What::Futex if !awaited.could_stall() => {
            totals[waited::ASLEEP_NS].saturating_sub(totals[waited::PARKED_NS])
        }
        What::Nothing | What::Sleep => 0,
        _ => totals[waited::ASLEEP_NS],
    };
    if ns > 0 {
        *waits.entry(awaited).or_default() += &Waited { ns, count };
        cut_waits(waits, MAX_WAITS);
    }
}

fn find_locks(root: &Root, window: &Window, holders: &mut HashMap<FileId, Vec<ProcessId>>) {
    let own_proc = root.has_own_proc();
    let living = window
        .processes
        .iter()
        .filter(|(_, it)| !it.exited && own_proc);
    let by_pid: HashMap<_, _> = living.map(|(id, it)| (it.pid, *id)).collect();
    let locks = root.locks();
    for (file, holders) in holders {
        // overlayfs lists its own device.
        let on_it = locks
            .iter()
            .filter(|it| it.1 == file.inode && (it.0 == file.major_minor() || it.0.0 == 0));
        holders.extend(on_it.filter_map(|it| by_pid.get(&it.2)));
    }
}

fn find_readers(programs: &mut Programs, holders: &mut HashMap<FileId, Vec<ProcessId>>) {
    if hooks::is_on(&programs.hooks, "open_files") {
        _ = programs.iterate("open_files", size_of::<OpenRecord>(), |bytes| {
            let open: OpenRecord = sys::from_prefix(bytes);
            holders
                .entry(open.file)
                .and_modify(|it| it.push(ProcessId(open.process)));
        });
    }
}

/// The stream of captured stacks. Its descriptor becomes readable when some need prompt handling.
pub struct StackFeed {
    pub(super) ring: RingBuf<MapData>,
    /// Whether user stacks are to be unwound.
    pub copied: bool,
    /// The CPU time for which a sample stands.
    pub sample_ns: u64,
    pub max_stacks: usize,
}

impl StackFeed {
    /// Calls `each` with every stack and its copied bytes. The work is bounded, so it returns even
    /// if stacks keep coming.
    pub fn drain(&mut self, mut each: impl FnMut(&StackRecord, &[u8])) {
        for _ in 0..16_384 {
            let Some(item) = self.ring.next() else { break };
            let record: StackRecord = sys::from_prefix(&item);
            let bytes = item.get(size_of::<StackRecord>()..).unwrap_or_default();
            each(&record, &bytes[..bytes.len().min(record.length as usize)]);
        }
    }
}

impl AsFd for StackFeed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
