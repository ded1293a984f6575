//! A process, or a pool of like processes, as the rules see it, and the shares of its time.

use pagestall_model::{
    Cause, CpuIn, Disk, File, FileId, Name, Process, ProcessId, Queued, Usage, Window,
};

use super::arithmetic::at_least;
use super::{Explained, Wait};

/// A share of CPU time is trusted only if at least this many samples fell there.
pub const LEAST_SAMPLES: u64 = 20;

pub struct Case<'a> {
    pub window: &'a Window,
    pub explained: &'a Explained<'a>,
    pub process: &'a Process,
    pub usage: &'a Usage,
    pub members: Vec<ProcessId>,
    pooled: bool,
}

impl<'a> Case<'a> {
    pub fn alone(explained: &'a Explained<'a>, id: ProcessId, process: &'a Process) -> Self {
        Self {
            pooled: false,
            ..Self::pooled(explained, &[id], process)
        }
    }

    pub fn pooled(
        explained: &'a Explained<'a>,
        members: &[ProcessId],
        process: &'a Process,
    ) -> Self {
        Self {
            window: explained.window,
            explained,
            process,
            usage: &process.usage,
            members: members.to_vec(),
            pooled: true,
        }
    }

    pub fn is_pooled(&self) -> bool {
        self.pooled
    }

    /// Applies a condition on absolute size to a pool only. A process alone always passes, since it
    /// may be one of many small ones.
    pub fn pool_meets(&self, condition: bool) -> bool {
        condition || !self.pooled
    }

    pub fn waits(&self) -> impl Iterator<Item = &'a Wait> + Clone {
        let explained = self.explained;
        self.members.iter().flat_map(move |id| explained.waits(*id))
    }

    /// The total time of the waits that `picks` accepts.
    pub fn waited(&self, picks: impl Fn(&Wait) -> bool) -> u64 {
        self.waits().filter(|it| picks(it)).map(|it| it.ns).sum()
    }

    /// Active time less futex waits, plus the known stalls that the ledger counts as idle or futex
    /// time, such as waits for a lock or a full pipe.
    pub fn active_with_stalls_ns(&self) -> u64 {
        self.active_less_futex_ns() + self.waited(|it| it.is_idle_or_futex() && it.is_stall())
    }

    /// Active time less futex waits, and less the io_uring waits that are only waits for work.
    fn active_less_futex_ns(&self) -> u64 {
        self.usage
            .active_less_futex_ns()
            .saturating_sub(self.idle_on_ring_ns())
    }

    pub fn idle_on_ring_ns(&self) -> u64 {
        self.members
            .iter()
            .map(|id| self.explained.idle_on_ring_ns(*id))
            .sum()
    }

    /// Whether `ns` is at least a fifth of the time of all of a server's processes together.
    /// Waiting is the job of its background processes, so one of those alone makes no finding. It
    /// is always true for a program that is not a known server.
    pub fn matters_to_server(&self, ns: u64) -> bool {
        if !self.pooled || !self.explained.engines(self.members[0]).any(|it| it.server) {
            return true;
        }
        let alike = self.window.processes.iter();
        let alike = alike.filter(|(_, it)| it.is_like(self.process));
        let totals =
            alike.map(|(id, it)| Case::alone(self.explained, *id, it).active_with_stalls_ns());
        at_least(ns, 20, totals.sum())
    }

    pub fn time(&self, cause: Cause) -> u64 {
        self.usage.time_ns[cause]
    }

    /// The CPU time spent in `place`, or zero if there are no samples.
    pub fn cpu(&self, place: CpuIn) -> u64 {
        self.usage.cpu_split().map_or(0, |split| split[place])
    }

    /// Whether `place` took at least `percent` of the CPU time, with enough samples to be sure.
    pub fn cpu_share(&self, place: CpuIn, percent: u64) -> bool {
        let samples = &self.usage.samples;
        at_least(samples[place], percent, samples.total())
            && self.pool_meets(samples[place] >= LEAST_SAMPLES)
    }

    /// Active time less futex waits and ordinary run-queue time. A busy host adds run-queue time to
    /// any work, which would dilute every other share.
    pub fn active_less_queue_ns(&self) -> u64 {
        self.active_less_futex_ns()
            .saturating_sub(self.usage.queued_ns[Queued::Plain])
    }

    /// Returns `ns` if it is at least `percent` of [`Self::active_less_queue_ns`].
    pub fn if_share(&self, ns: u64, percent: u64) -> Option<u64> {
        at_least(ns, percent, self.active_less_queue_ns()).then_some(ns)
    }

    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.window.seconds()
    }

    /// The data file that cost it most, leaving out code, block devices and shared memory.
    pub fn main_data_file(&self) -> Option<(FileId, &'a File)> {
        let files = self.process.ranked_files().into_iter();
        let mut files = files.filter_map(|(id, _)| Some((id, self.window.files.get(&id)?)));
        files.find(|(_, file)| !file.code && !file.block_device && !file.is_shared_memory())
    }

    /// The device that holds [`Self::main_data_file`].
    pub fn main_disk(&self) -> Option<&'a Disk> {
        self.window.disks.get(&self.main_data_file()?.0.device)
    }

    /// The path of [`Self::main_data_file`], if it has one and has not been deleted.
    pub fn main_file(&self) -> Option<Name> {
        let (_, file) = self.main_data_file()?;
        file.path.clone().filter(|_| !file.deleted)
    }

    /// The pid of a member that has not exited.
    pub fn living_pid(&self) -> Option<u32> {
        let mut members = self.members.iter().map(|id| &self.window.processes[id]);
        Some(members.find(|it| !it.exited && it.pid != 0)?.pid)
    }
}
