//! What paging cost a case, and the tests for thrash and wasted readahead that several rules share.

use pagestall_model::{Cause, Counter, CpuIn, FaultKind, Figure, Queued};

use super::arithmetic::{MIB, at_least, scaled};
use super::case::Case;

/// The kernel's fault-around size: how much it maps for one fault on cached pages.
const FAULT_AROUND_BYTES: u64 = 64 << 10;

impl Case<'_> {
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

    /// Refaults (pages reread after eviction), in bytes.
    pub fn refault_bytes(&self) -> u64 {
        self.usage[Counter::RefaultBytes]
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
}

/// Whether much of what it reads is refaults, while it or its cgroup is still losing pages.
fn is_rereading(case: &Case) -> bool {
    let (usage, refaults) = (case.usage, case.refault_bytes());
    let of_cgroup = case
        .window
        .memory_of(case.process)
        .and_then(|it| it.evicted_bytes);
    at_least(refaults, 30, usage.inserted_bytes)
        && at_least(
            usage.evicted_bytes.max(of_cgroup.unwrap_or(0)),
            25,
            refaults,
        )
        && case.pool_meets(refaults >= 16 * MIB)
}

/// The time spent paging, if that is a large share and much of it is for refaults.
pub fn thrash_ns(case: &Case) -> Option<u64> {
    case.if_share(case.paging_ns(), 20)
        .filter(|_| is_rereading(case))
}

/// Whether it thrashes, by the size that a pool must reach. Other rules give way to thrash, so a
/// laxer test would leave a process with a few refaults with neither finding.
pub fn thrashes(case: &Case) -> bool {
    thrash_ns(case).is_some() && case.refault_bytes() >= 16 * MIB
}

/// The CPU time spent inserting into the page cache, if that is a large share.
pub fn insert_contention_ns(case: &Case) -> Option<u64> {
    case.cpu_share(CpuIn::PageCacheInsert, 30)
        .then(|| case.cpu(CpuIn::PageCacheInsert))
}

/// The number of file faults, or of all faults if their kinds were not measured.
pub fn file_faults_at_most(case: &Case) -> u64 {
    let known = case
        .window
        .sources
        .known(Figure::FileFaults, case.usage.faults[FaultKind::File]);
    known.unwrap_or(case.usage.all_faults())
}

/// The bytes inserted in folios no larger than the fault-around size, and an upper bound on how
/// many of them its faults mapped. Larger folios are left out because one fault can map all of one.
pub fn read_and_mapped(case: &Case) -> (u64, u64) {
    let (page, major) = (case.window.host.page_bytes, case.usage.major_faults);
    let small = case.usage.folios_by_size(page);
    let small = small.take_while(|(size, _)| *size <= FAULT_AROUND_BYTES);
    let minor = file_faults_at_most(case).saturating_sub(major);
    (
        bytes_in(small),
        bytes_in([(page, major), (FAULT_AROUND_BYTES, minor)]),
    )
}

fn bytes_in(sizes_and_counts: impl IntoIterator<Item = (u64, u64)>) -> u64 {
    let add = |sum: u64, (size, count): (u64, u64)| sum.saturating_add(size.saturating_mul(count));
    sizes_and_counts.into_iter().fold(0, add)
}

/// Whether its faults read at least `times` as much as they can have mapped.
pub fn reads_ahead(case: &Case, times: u64) -> bool {
    let (read, mapped) = read_and_mapped(case);
    let by_faults = case.time(Cause::FileFault) / 4 >= case.time(Cause::DiskIo);
    read / times >= mapped
        && by_faults
        && case.pool_meets(read >= 16 * MIB && case.usage.major_faults >= 8)
}

/// Whether wasted readahead is the reason for its thrash. Any thrash evicts some readahead before
/// it is used, so this takes four times the waste that makes a finding by itself.
pub fn thrashes_by_readahead(case: &Case) -> bool {
    reads_ahead(case, 16) && thrashes(case)
}
