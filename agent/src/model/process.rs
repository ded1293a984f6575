//! One process in a window, and the files that it used.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use super::usage::additive;
use super::{FileId, Name, Usage};
use crate::ledger::keys::keys;

keys! {
    /// What a kernel thread is for.
    Job {
        Reclaim = "memory reclaim",
        Compaction = "memory compaction",
        HugePages = "huge pages",
        SoftInterrupts = "deferred interrupts",
        Interrupts = "interrupts",
        Journal = "file system journal",
        Migration = "task migration",
        Rcu = "RCU",
        Writeback = "writeback",
        /// Until it is seen doing something in particular.
        Worker = "kernel worker",
        Other = "kernel thread",
    }
}

/// Tells processes apart even when a pid is reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId(pub u64);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    /// As the agent's PID namespace sees it.
    pub pid: u32,
    /// The last name that it had.
    pub name: Name,
    /// What a kernel thread is for; `None` for a user's process.
    pub job: Option<Job>,
    /// Its path under the memory controller, a key of [`super::Window::memory`].
    pub cgroup: Option<Name>,
    /// A key of [`super::Window::cpu_limits`], where a quota applies.
    pub cpu_cgroup: Option<Name>,
    /// Its files, thread names, preemptors and stacks were recorded.
    pub detailed: bool,
    pub exited: bool,
    /// The most threads seen at once.
    pub threads: u32,
    /// The most threads seen at once that wait behind faults again and again.
    pub convoy_threads: u32,
    /// The most resident anonymous memory seen.
    pub private_bytes: u64,
    /// The most bytes of files seen mapped. Only if detailed, and if it lived to be looked at.
    pub mapped_bytes: Option<u64>,
    pub usage: Usage,
    /// Whose demand pushed out its pages, in bytes.
    pub evicted_by: BTreeMap<ProcessId, u64>,
    /// Only if detailed, like all below.
    pub by_thread_name: BTreeMap<Name, ThreadGroup>,
    /// Who had the CPU while it was queued, in nanoseconds. Its own threads are left out.
    pub preempted_by: BTreeMap<ProcessId, u64>,
    pub files: BTreeMap<FileId, FileUsage>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThreadGroup {
    /// The most seen in one snapshot.
    pub threads: u32,
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct File {
    /// As the agent sees it, or else as the process that used it does.
    pub path: Option<Name>,
    pub deleted: bool,
    /// A program or a shared library.
    pub code: bool,
    /// A block device's own cache, which holds its file system's metadata.
    pub block_device: bool,
}

additive! {
    FileCounts {
        faults: u64,
        major_faults: u64,
        wait_ns: u64,
        inserted_bytes: u64,
        refault_bytes: u64,
        evicted_bytes: u64,
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileUsage {
    pub counts: FileCounts,
    pub evicted_by: BTreeMap<ProcessId, u64>,
}

impl AddAssign<&Self> for FileUsage {
    fn add_assign(&mut self, other: &Self) {
        self.counts += &other.counts;
        add_all(&mut self.evicted_by, &other.evicted_by);
    }
}

fn add_all<K: Ord + Copy, V: Default + for<'a> AddAssign<&'a V>>(
    sums: &mut BTreeMap<K, V>,
    more: &BTreeMap<K, V>,
) {
    for (key, value) in more {
        *sums.entry(*key).or_default() += value;
    }
}

impl Process {
    /// Adds the same process's next window.
    pub fn absorb(&mut self, later: &Self) {
        // A worker is named after its last task, which an idle spell should not erase.
        if later.job != Some(Job::Worker) || self.job == later.job && later.usage.working_ns() > 0 {
            self.name = later.name.clone();
            self.job = later.job;
        }
        self.cgroup = later.cgroup.clone().or(self.cgroup.take());
        self.cpu_cgroup = later.cpu_cgroup.clone();
        self.detailed |= later.detailed;
        self.exited = later.exited;
        self.combine(later, u64::max);
    }

    /// Several processes of one window as one, under the first one's name.
    pub fn together<'a>(processes: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut processes = processes.into_iter();
        let mut sum = processes.next().cloned().unwrap_or_default();
        processes.for_each(|process| sum.combine(process, u64::saturating_add));
        sum
    }

    fn combine(&mut self, other: &Self, level: fn(u64, u64) -> u64) {
        let count = |a: u32, b: u32| u32::try_from(level(a.into(), b.into())).unwrap_or(u32::MAX);
        self.threads = count(self.threads, other.threads);
        self.convoy_threads = count(self.convoy_threads, other.convoy_threads);
        self.private_bytes = level(self.private_bytes, other.private_bytes);
        self.mapped_bytes = self
            .mapped_bytes
            .into_iter()
            .chain(other.mapped_bytes)
            .reduce(level);
        self.usage += &other.usage;
        add_all(&mut self.evicted_by, &other.evicted_by);
        add_all(&mut self.preempted_by, &other.preempted_by);
        add_all(&mut self.files, &other.files);
        for (name, group) in &other.by_thread_name {
            let sum = self.by_thread_name.entry(name.clone()).or_default();
            sum.threads = count(sum.threads, group.threads);
            sum.usage += &group.usage;
        }
    }

    /// Its files, those that cost most first.
    pub fn ranked_files(&self) -> Vec<(FileId, &FileUsage)> {
        let mut files: Vec<_> = self.files.iter().map(|(id, usage)| (*id, usage)).collect();
        files.sort_by_key(|(_, FileUsage { counts, .. })| {
            let moved = counts.inserted_bytes + counts.evicted_bytes;
            std::cmp::Reverse((moved, counts.wait_ns, counts.faults))
        });
        files
    }
}
