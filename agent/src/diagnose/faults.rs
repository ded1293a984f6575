//! Rules about page faults.

use super::cache;
use super::case::{Case, MIB, Words, at_least, scaled};
use crate::model::{Cause, Counter, CpuIn, FaultKind, Figure};
use crate::units::{self, bytes, nanos, percent};

/// What the kernel maps around a fault on cached pages.
const FAULT_AROUND_BYTES: u64 = 64 << 10;

/// Where they cannot be told apart, all faults.
fn file_faults_at_most(case: &Case) -> u64 {
    let known = case
        .window
        .sources
        .known(Figure::FileFaults, case.usage.faults[FaultKind::File]);
    known.unwrap_or(case.usage.all_faults())
}

/// Whether the file faults mostly found their pages cached.
fn is_warm(case: &Case) -> bool {
    case.usage.inserted_bytes < file_faults_at_most(case) * case.window.host.page_bytes / 4
}

/// Waiting for mapped files, with the CPU time of the readahead that the faults start.
fn cold_ns(case: &Case) -> Option<u64> {
    let waited = case.takes(case.file_fault_wait_ns(), 5)?;
    let cpu = scaled(
        case.cpu(CpuIn::Fault),
        case.usage.faults[FaultKind::File],
        case.usage.all_faults(),
    );
    // Contended insertion is a finding of its own.
    let inserting = cache::contention(case).map_or(case.cpu(CpuIn::PageCacheInsert), |_| 0);
    Some(waited + if is_warm(case) { 0 } else { cpu + inserting })
}

pub fn cold(case: &Case) -> Option<u64> {
    let reads = case.usage.major_faults > 0 || case.usage.inserted_bytes > 0;
    case.takes(cold_ns(case)?, 20)
        .filter(|_| reads && !thrashes(case))
}

/// Judged as for a pool, so that a few refaults cannot leave a process with neither finding.
pub fn thrashes(case: &Case) -> bool {
    cache::thrash(case).is_some() && case.usage[Counter::RefaultBytes] >= 16 * MIB
}

pub fn cold_words(case: &Case) -> Words {
    let usage = case.usage;
    let sources = &case.window.sources;
    let inserted = sources.known(
        Figure::Inserts,
        format!(" They brought in {}.", bytes(usage.inserted_bytes)),
    );
    Words {
        summary: format!(
            "{} waits for mapped files to be read in, one fault at a time.",
            case.who()
        ),
        evidence: format!(
            "Its threads slept {} in faults on files ({} major faults). With readahead and the wait for a CPU afterwards, those took {} of their working time.{}{}",
            nanos(case.time(Cause::FileFault)),
            units::count(usage.major_faults as f64),
            percent(cold_ns(case).unwrap_or(0), usage.working_ns()),
            inserted.unwrap_or_default(),
            case.disk_note()
        ),
        advice: format!(
            "Ask for the data ahead of use, with MADV_WILLNEED or io_uring; {} compares the ways.",
            case.trial("cold")
        ),
    }
}

/// Bytes inserted in folios so small that a fault maps no more than usual, and the most of them
/// that its faults can have mapped.
fn read_and_mapped(case: &Case) -> (u64, u64) {
    let page = case.window.host.page_bytes;
    let sizes = (0..)
        .map(|order: u32| page << order)
        .take_while(|size| *size <= FAULT_AROUND_BYTES);
    let read = sizes
        .zip(case.usage.folios.0)
        .map(|(size, count)| size * count)
        .sum();
    let major = case.usage.major_faults;
    (
        read,
        major * page + file_faults_at_most(case).saturating_sub(major) * FAULT_AROUND_BYTES,
    )
}

pub fn amplification(case: &Case) -> Option<u64> {
    let (read, mapped) = read_and_mapped(case);
    let by_faults = case.time(Cause::FileFault) >= 4 * case.time(Cause::DiskIo);
    let sizeable = case.sizeable(read >= 16 * MIB && case.usage.major_faults >= 8);
    let wasted = scaled(cold_ns(case)?, read.checked_sub(mapped)?, read);
    case.takes(wasted, 20)
        .filter(|_| read >= 4 * mapped && by_faults && sizeable)
}

pub fn amplification_words(case: &Case) -> Words {
    let (read, mapped) = read_and_mapped(case);
    Words {
        summary: format!("{} reads far more of its mapped files than it touches.", case.who()),
        evidence: format!(
            "Readahead brought in {} for {} major faults, {} each, but its faults mapped only about {} ({}).",
            bytes(read),
            units::count(case.usage.major_faults as f64),
            bytes(read / case.usage.major_faults.max(1)),
            bytes(mapped),
            percent(mapped, read)
        ),
        advice: "Mark the mapping MADV_RANDOM, or lower the device's readahead: `blockdev --setra 32 DEVICE`.".to_owned(),
    }
}

fn storm(case: &Case, kind: FaultKind, figure: Figure) -> Option<u64> {
    let faults = case.window.sources.known(figure, case.usage.faults[kind])?;
    let cpu = scaled(case.cpu(CpuIn::Fault), faults, case.usage.all_faults());
    // Huge pages make few faults, each a long one.
    let sizeable = case.sizeable(faults >= 20_000 || cpu >= 500_000_000);
    let dominant = at_least(faults, 60, case.usage.all_faults());
    case.takes(cpu, 20)
        .filter(|_| case.cpu_share(CpuIn::Fault, 30) && dominant && sizeable)
}

fn storm_evidence(case: &Case, kind: FaultKind, on: &str) -> String {
    format!(
        "Fault handling took {} of its CPU time, at {} faults on {on}.",
        percent(case.cpu(CpuIn::Fault), case.time(Cause::OnCpu)),
        case.rate(case.usage.faults[kind])
    )
}

pub fn file_storm(case: &Case) -> Option<u64> {
    storm(case, FaultKind::File, Figure::FileFaults).filter(|_| is_warm(case))
}

pub fn file_storm_words(case: &Case) -> Words {
    Words {
        summary: format!(
            "{} spends its CPU time mapping file pages that are already cached.",
            case.who()
        ),
        evidence: storm_evidence(case, FaultKind::File, "cached files"),
        advice: format!(
            "Keep files mapped between queries, or map them with MAP_POPULATE, or read into a reused buffer; {} compares the ways.",
            case.trial("warm")
        ),
    }
}

/// Asleep in major faults on anonymous memory.
fn swapping(case: &Case) -> Option<u64> {
    case.takes(case.time(Cause::AnonFault), 20)
        .filter(|_| case.sizeable(case.usage.major_faults >= 100))
}

pub fn anon_storm(case: &Case) -> Option<u64> {
    let (swapping, storm) = (
        swapping(case),
        storm(case, FaultKind::Anon, Figure::AnonFaults),
    );
    swapping
        .into_iter()
        .chain(storm)
        .reduce(u64::saturating_add)
}

pub fn anon_storm_words(case: &Case) -> Words {
    if let Some(slept) = swapping(case) {
        return Words {
            summary: format!("{} waits for its own memory to be swapped back in.", case.who()),
            evidence: format!(
                "Its threads slept {} in faults on anonymous memory, with {} major faults.{}",
                nanos(slept),
                case.rate(case.usage.major_faults),
                case.headroom_note()
            ),
            advice: "Give it more memory, as with `systemctl set-property UNIT MemoryMax=SIZE`, or shrink its heap.".to_owned(),
        };
    }
    Words {
        summary: format!(
            "{} spends its CPU time faulting in fresh memory.",
            case.who()
        ),
        evidence: storm_evidence(case, FaultKind::Anon, "anonymous memory"),
        advice:
            "Reuse buffers instead of freeing them, or let the allocator keep memory: for glibc, \
                 `MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 COMMAND`."
                .to_owned(),
    }
}
