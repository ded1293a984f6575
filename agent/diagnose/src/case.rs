//! A process, or a pool of like processes, as the rules see it, and the shares of its time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pagestall_model::{
    Cause, Counter, CpuIn, Direction, Disk, Figure, File, FileId, Name, Process, ProcessId, Queued,
    Usage, Window, units,
};

use super::{Curve, Explained, Figures, Shape, Wait};

pub const MIB: u64 = 1 << 20;

/// A share of CPU time is trusted only if at least this many samples fell there.
const LEAST_SAMPLES: u64 = 20;

pub struct Case<'a> {
    pub window: &'a Window,
    pub explained: &'a Explained<'a>,
    pub process: &'a Process,
    pub usage: &'a Usage,
    pub members: Vec<ProcessId>,
    pooled: bool,
}

/// Whether `part` is above zero and at least `percent` of `whole`.
pub fn at_least(part: u64, percent: u64, whole: u64) -> bool {
    part > 0 && u128::from(part) * 100 >= u128::from(whole) * u128::from(percent)
}

/// `ns` times `part / whole`, and never more than `ns`.
pub fn scaled(ns: u64, part: u64, whole: u64) -> u64 {
    (ns as f64 * units::share(part, whole).min(1.0)) as u64
}

/// Names the first of `figures` that was not measured, if there is one.
pub fn lacks(window: &Window, figures: &[Figure]) -> Option<String> {
    let missing = figures
        .iter()
        .find(|figure| !window.sources.has(**figure))?;
    Some(format!("{} was not measured", missing.key()))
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

    /// Applies a condition on absolute size to a pool only. A process alone always passes, since it
    /// may be one of many small ones.
    pub fn sizeable(&self, condition: bool) -> bool {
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
    pub fn wanted_ns(&self) -> u64 {
        self.working_ns() + self.waited(|it| it.is_beside_work() && it.is_stall())
    }

    /// Active time less futex waits, and less the io_uring waits that are only waits for work.
    fn working_ns(&self) -> u64 {
        self.usage
            .working_ns()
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
        let kin = self.window.processes.iter();
        let kin = kin.filter(|(_, it)| it.is_like(self.process));
        let wanted = kin.map(|(id, it)| Case::alone(self.explained, *id, it).wanted_ns());
        at_least(ns, 20, wanted.sum())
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
            && self.sizeable(samples[place] >= LEAST_SAMPLES)
    }

    /// Explains why a `false` from [`Self::cpu_share`] cannot be trusted, if the process ran long
    /// enough to matter but was sampled too seldom.
    pub fn too_few_samples(&self, place: CpuIn, percent: u64) -> Option<String> {
        let (there, all) = (self.usage.samples[place], self.usage.samples.total());
        let could_be = all < LEAST_SAMPLES / 2 || at_least(there, percent, all);
        let matters = self.time(Cause::OnCpu) >= super::least_lost_ns(self.window) * 2;
        (could_be && there < LEAST_SAMPLES && matters).then(|| {
            let who = self.who();
            format!("too few samples fell on {who}; raise --sample-rate or --duration")
        })
    }

    /// Active time less futex waits and ordinary run-queue time. A busy host adds run-queue time to
    /// any work, which would dilute every other share.
    pub fn own_ns(&self) -> u64 {
        self.working_ns()
            .saturating_sub(self.usage.queued_ns[Queued::Plain])
    }

    /// Returns `ns` if it is at least `percent` of [`Self::own_ns`].
    pub fn takes(&self, ns: u64, percent: u64) -> Option<u64> {
        at_least(ns, percent, self.own_ns()).then_some(ns)
    }

    /// Off-CPU time in file faults, plus the run-queue time that followed them.
    pub fn file_fault_wait_ns(&self) -> u64 {
        let (file, anon) = (self.time(Cause::FileFault), self.time(Cause::AnonFault));
        file + scaled(
            self.usage.queued_ns[Queued::WokenFromFault],
            file,
            file + anon,
        )
    }

    pub fn paging_cpu_ns(&self) -> u64 {
        self.cpu(CpuIn::Fault) + self.cpu(CpuIn::PageCacheInsert) + self.cpu(CpuIn::Reclaim)
    }

    /// Refaults (pages reread after eviction), in bytes. This is the kernel's count, unless the
    /// probes saw over twice as much return: before Linux 6.5, MGLRU counts only the most recently
    /// evicted pages.
    pub fn read_again(&self) -> u64 {
        let (counted, seen) = (
            self.usage[Counter::RefaultBytes],
            self.usage[Counter::ReturnedBytes],
        );
        if seen / 2 > counted {
            seen.min(self.usage.inserted_bytes)
        } else {
            counted
        }
    }

    /// All the time that went to getting file pages into memory.
    pub fn paging_ns(&self) -> u64 {
        let usage = self.usage;
        // A FUSE or network file system reads no blocks.
        let moved = usage.block_bytes.total().max(usage.inserted_bytes);
        let buffered = scaled(self.time(Cause::DiskIo), usage.inserted_bytes, moved);
        let preempted =
            usage.queued_ns[Queued::PreemptedInFault] + usage.queued_ns[Queued::PreemptedInReclaim];
        self.file_fault_wait_ns()
            + self.time(Cause::Reclaim)
            + buffered
            + self.paging_cpu_ns()
            + preempted
    }

    /// Its name in a sentence: "engine (pid 7)", or "engine (4 processes)".
    pub fn who(&self) -> String {
        label(self.process)
    }

    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.window.seconds()
    }

    /// A sentence on its disk throughput and latency, or nothing if block I/O was not measured.
    pub fn disk_note(&self, figures: &mut Figures) -> String {
        let Some(mean) = self.usage.block_latency.mean_seconds() else {
            return String::new();
        };
        let moved = |direction| self.per_second(self.usage.block_bytes[direction]) as u64;
        format!(
            " It read {}/s and wrote {}/s, at {} a request.",
            figures.bytes("read_bytes_per_second", moved(Direction::Read)),
            figures.bytes("written_bytes_per_second", moved(Direction::Write)),
            figures.seconds("request_seconds", mean)
        )
    }

    /// A sentence on the memory left for the page cache, or nothing if that is unknown.
    pub fn headroom_note(&self, figures: &mut Figures) -> String {
        let Some(group) = self.window.memory_of(self.process) else {
            return String::new();
        };
        let each = group.cache_room_bytes as f64 / self.window.busy_threads(group);
        let host = self.window.host.memory_bytes;
        let shared = group
            .shared_bytes
            .filter(|it| at_least(*it, 10, group.private_bytes));
        let own = group.private_bytes.saturating_sub(shared.unwrap_or(0));
        let takers = match shared {
            Some(shared) => format!(
                "Shared memory and tmpfs take {}, and private memory {},",
                figures.bytes("shared_bytes", shared),
                units::bytes(own)
            ),
            None => format!("Private memory takes {}", units::bytes(own)),
        };
        figures.bytes("private_bytes", group.private_bytes);
        format!(
            " {takers} of {}, which leaves {} for cache: {} per busy thread.",
            match group.limit_bytes {
                Some(limit) => format!("the cgroup's {}", figures.bytes("limit_bytes", limit)),
                None => format!("the host's {}", figures.bytes("host_memory_bytes", host)),
            },
            figures.bytes("cache_room_bytes", group.cache_room_bytes),
            figures.bytes("cache_room_per_busy_thread_bytes", each as u64)
        )
    }

    /// Advice to add memory, without a full stop.
    pub fn more_memory(&self) -> String {
        let group = self.window.memory_of(self.process);
        match group.and_then(|it| it.limit_bytes.zip(it.limited_by.as_ref())) {
            Some((limit, cgroup)) => format!(
                "Raise the memory limit of {} on cgroup {cgroup}",
                units::bytes(limit)
            ),
            None => "Give the host more memory, or free some".to_owned(),
        }
    }

    /// Like [`Self::more_memory`], but says how much to add if the miss ratio curve shows it.
    pub fn more_cache(&self, figures: &mut Figures) -> String {
        let curve = Curve::of(self.window, self.process);
        let Some(curve) = curve.filter(|it| it.fit().is_some()) else {
            return self.more_memory();
        };
        let words = curve.words(figures);
        match curve.cgroup {
            Some(cgroup) => format!("Raise the memory limit on cgroup {cgroup}: {words}"),
            None => format!("Give the host more memory, or free some: {words}"),
        }
    }

    /// A sentence saying that its program or libraries were evicted, or nothing if they were not.
    pub fn code_note(&self, figures: &mut Figures) -> String {
        let is_code = |id: &FileId| self.window.files.get(id).is_some_and(|file| file.code);
        let code = self.process.files.iter().filter(|(id, _)| is_code(id));
        let evicted: u64 = code.map(|(_, file)| file.counts.evicted_bytes).sum();
        if evicted < MIB {
            return String::new();
        }
        let evicted = figures.bytes("code_evicted_bytes", evicted);
        format!(" Its own code was evicted too ({evicted}).")
    }

    /// The data file that cost it most, leaving out code, block devices and shared memory.
    pub fn costliest_data(&self) -> Option<(FileId, &'a File)> {
        let files = self.process.ranked_files().into_iter();
        let mut files = files.filter_map(|(id, _)| Some((id, self.window.files.get(&id)?)));
        files.find(|(_, file)| !file.code && !file.block_device && !file.is_shared_memory())
    }

    /// The device that holds [`Self::costliest_data`].
    pub fn chief_disk(&self) -> Option<&'a Disk> {
        self.window.disks.get(&self.costliest_data()?.0.device)
    }

    /// The path of [`Self::costliest_data`], if it has one and has not been deleted.
    pub fn chief_file(&self) -> Option<Name> {
        let (_, file) = self.costliest_data()?;
        file.path.clone().filter(|_| !file.deleted)
    }

    /// A `pagestall ab` command for a load like this one, or for `scenario` if its shape is
    /// unknown. The command never names the process's own files, because a trial evicts the files
    /// that it reads.
    pub fn trial(&self, scenario: &str) -> String {
        match Shape::of(self) {
            Some(shape) => format!("`pagestall ab --like {shape}`"),
            None => format!("`pagestall ab --scenarios {scenario}`"),
        }
    }

    /// The pid of a member that has not exited.
    pub fn living_pid(&self) -> Option<u32> {
        let mut members = self.members.iter().map(|id| &self.window.processes[id]);
        Some(members.find(|it| !it.exited && it.pid != 0)?.pid)
    }

    /// How to get an off-CPU flame graph of it.
    pub fn flame_graph(&self) -> String {
        match self.living_pid() {
            Some(pid) => format!("`pagestall attribute --flamegraph waits.svg --pid {pid}`"),
            None => "a watch with `--flamegraph`".to_owned(),
        }
    }

    /// "about " if [`Self::read_again`] is an estimate, and otherwise nothing.
    pub fn about(&self) -> &'static str {
        let is_counted = self.read_again() == self.usage[Counter::RefaultBytes];
        if is_counted && !self.window.sources.is_estimate(Figure::Refaults) {
            ""
        } else {
            "about "
        }
    }
}

/// A process's name in a sentence: "engine (pid 7)", or "engine (4 processes)".
pub fn label(process: &Process) -> String {
    match process.count() {
        1 => format!("{} (pid {})", process.name, process.pid),
        count => format!("{} ({count} processes)", process.name),
    }
}

/// Sums the time of `waits` by `key`, largest first. Waits without a key are left out.
pub fn ranked<'a, K: Ord>(
    waits: impl Iterator<Item = &'a Wait>,
    key: impl Fn(&'a Wait) -> Option<K>,
) -> Vec<(K, u64)> {
    let mut sums = BTreeMap::new();
    for (key, ns) in waits.filter_map(|it| Some((key(it)?, it.ns))) {
        *sums.entry(key).or_default() += ns;
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, ns)| Reverse(*ns));
    sums
}

/// The key under which `waits` took the most time.
pub fn chief<'a, K: Ord>(
    waits: impl Iterator<Item = &'a Wait>,
    key: impl Fn(&'a Wait) -> Option<K>,
) -> Option<K> {
    ranked(waits, key).into_iter().next().map(|it| it.0)
}

/// " in FUNCTION" for the function that waited longest, or nothing if the stacks do not name it.
pub fn in_function<'a>(waits: impl Iterator<Item = &'a Wait>) -> String {
    let function = chief(waits, |it| it.function.as_ref());
    let function =
        function.filter(|it| !it.bytes().starts_with(b"[") || it.bytes().ends_with(b" code]"));
    function.map(|it| format!(" in {it}")).unwrap_or_default()
}
