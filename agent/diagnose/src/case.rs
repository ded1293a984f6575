//! A process, or several like processes together, and the facts about it that the tree and the rules
//! share.

use pagestall_model::{
    Cause, Counter, CpuIn, Disk, FaultKind, Figure, File, FileId, Name, Pod, Process, ProcessId,
    Usage, Window,
};

use crate::arithmetic::{at_least, ranked};
use crate::thresholds::{NOTABLE, SIZEABLE};
use crate::waits::{Explained, Wait};

/// The kernel's fault-around size: how much it maps for one fault on cached pages.
const FAULT_AROUND_BYTES: u64 = 64 << 10;

pub struct Case<'a> {
    pub window: &'a Window,
    pub explained: &'a Explained<'a>,
    /// The sum of the members.
    pub process: &'a Process,
    pub usage: &'a Usage,
    pub members: Vec<ProcessId>,
}

/// The sum of some processes.
pub fn together(window: &Window, members: &[ProcessId]) -> Process {
    Process::together(members.iter().map(|id| &window.processes[id]))
}

/// The like processes that have the largest sum of `amounts`, in the order given, and that sum. A culprit
/// may be many workers or short runs, of which each does little.
pub fn heaviest_group(
    window: &Window,
    amounts: &[(ProcessId, u64)],
) -> Option<(Vec<ProcessId>, u64)> {
    let group_of = |id: &ProcessId| Some(window.processes.get(id)?.pool_id());
    let (group, sum) = *ranked(
        amounts
            .iter()
            .filter_map(|(id, it)| Some((group_of(id)?, *it))),
    )
    .first()?;
    let members = amounts
        .iter()
        .map(|it| it.0)
        .filter(|id| group_of(id) == Some(group));
    Some((members.collect(), sum))
}

impl<'a> Case<'a> {
    pub fn new(explained: &'a Explained<'a>, members: &[ProcessId], process: &'a Process) -> Self {
        Self {
            window: explained.window,
            explained,
            process,
            usage: &process.usage,
            members: members.to_vec(),
        }
    }

    /// Its waits that interrupted work.
    pub fn stalls(&self) -> impl Iterator<Item = &'a Wait> + Clone {
        let explained = self.explained;
        let all = self.members.iter().flat_map(move |id| explained.waits(*id));
        all.filter(|it| it.is_stall)
    }

    pub fn time(&self, cause: Cause) -> u64 {
        self.usage.time_ns[cause]
    }

    /// The CPU time spent in `place`, or zero if there are no samples.
    pub fn cpu(&self, place: CpuIn) -> u64 {
        self.usage.cpu_split().map_or(0, |split| split[place])
    }

    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.window.seconds()
    }

    /// Refaults (pages reread after eviction), in bytes.
    pub fn refault_bytes(&self) -> u64 {
        self.usage[Counter::RefaultBytes]
    }

    /// The number of file faults, or of all faults if their kinds were not measured.
    pub fn file_faults_at_most(&self) -> u64 {
        let faults = self.usage.faults[FaultKind::File];
        let known = self.window.sources.known(Figure::FileFaults, faults);
        known.unwrap_or(self.usage.all_faults())
    }

    /// Whether its file faults mostly found their pages cached.
    pub fn is_warm(&self) -> bool {
        let touched = (self.file_faults_at_most()).saturating_mul(self.window.host.page_bytes);
        !at_least(self.usage.inserted_bytes, SIZEABLE, touched)
    }

    /// Whether its faults on other memory than files read from swap. Swap readahead makes only one
    /// in eight of those major.
    pub fn is_swapping(&self) -> bool {
        let from_swap = (self.usage.major_faults).saturating_sub(self.file_faults_at_most());
        at_least(from_swap, NOTABLE, self.usage.all_faults())
    }

    /// The bytes inserted in folios no larger than the fault-around size, and an upper bound on how
    /// many of them its faults mapped. Larger folios are left out because one fault can map all of one.
    pub fn read_and_mapped(&self) -> (u64, u64) {
        let (page, major) = (self.window.host.page_bytes, self.usage.major_faults);
        let small = self.usage.folios_by_size(page);
        let small = small.take_while(|(size, _)| *size <= FAULT_AROUND_BYTES);
        let minor = self.file_faults_at_most().saturating_sub(major);
        (
            bytes_in(small),
            bytes_in([(page, major), (FAULT_AROUND_BYTES, minor)]),
        )
    }

    /// Whether it reads by page faults rather than by system calls.
    pub fn reads_by_faults(&self) -> bool {
        self.usage.major_faults > 0 && self.time(Cause::FileFault) >= self.time(Cause::DiskIo)
    }

    /// Whether its faults read at least `times` as much as they can have mapped.
    pub fn reads_ahead(&self, times: u64) -> bool {
        let (read, mapped) = self.read_and_mapped();
        read / times >= mapped && self.reads_by_faults()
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

fn bytes_in(sizes_and_counts: impl IntoIterator<Item = (u64, u64)>) -> u64 {
    let add = |sum: u64, (size, count): (u64, u64)| sum.saturating_add(size.saturating_mul(count));
    sizes_and_counts.into_iter().fold(0, add)
}

/// A process's name in a sentence: "engine (pid 7)", or "engine (4 processes in shop/db-0)".
pub fn label(process: &Process) -> String {
    label_all([process])
}

/// The same for several entries that have one name.
pub fn label_all<'a>(processes: impl IntoIterator<Item = &'a Process>) -> String {
    let processes = Vec::from_iter(processes);
    let count: u64 = processes.iter().map(|it| u64::from(it.count())).sum();
    let first_pod = processes.first().and_then(|it| it.pod.as_ref());
    let pod =
        Pod::suffix(first_pod.filter(|_| processes.iter().all(|it| it.pod.as_ref() == first_pod)));
    match processes[..] {
        [] => "another process".to_owned(),
        [only] if count == 1 => format!("{} (pid {}{pod})", only.name, only.pid),
        [first, ..] => format!("{} ({count} processes{pod})", first.name),
    }
}
