//! Rules about page faults.

use super::case::{Case, MIB, at_least, lacks, scaled};
use super::rule::{Rule, Words};
use super::{Figures, Reason, cache};
use crate::model::{Cause, CpuIn, FaultKind, Figure};

pub const COLD: Rule = Rule {
    // Without them or the kernel's symbols, a sleep in a fault has no known cause.
    blind: |case| {
        case.takes(case.time(Cause::Other), 20)?;
        lacks(case.window, &[Figure::FileFaults])
    },
    ..Rule::new(cold, cold_words)
};

pub const AMPLIFICATION: Rule = Rule {
    needs: &[Figure::Inserts],
    ..Rule::new(amplification, amplification_words)
};

pub const FILE_STORM: Rule = Rule {
    needs: &[Figure::FileFaults, Figure::CpuSplit, Figure::Inserts],
    blind: |case| case.too_few_samples(CpuIn::Fault, 30),
    ..Rule::new(file_storm, file_storm_words)
};

pub const ANON_STORM: Rule = Rule {
    // Swapping shows without these.
    blind: |case| {
        let lacking = lacks(case.window, &[Figure::AnonFaults, Figure::CpuSplit]);
        lacking.or_else(|| case.too_few_samples(CpuIn::Fault, 30))
    },
    ..Rule::new(anon_storm, anon_storm_words)
};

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
    let touched = file_faults_at_most(case).saturating_mul(case.window.host.page_bytes);
    case.usage.inserted_bytes < touched / 4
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

fn cold(case: &Case) -> Option<u64> {
    let reads = case.usage.major_faults > 0 || case.usage.inserted_bytes > 0;
    case.takes(cold_ns(case)?, 20)
        .filter(|_| reads && !thrashes(case))
}

/// Judged as for a pool, so that a few refaults cannot leave a process with neither finding.
pub fn thrashes(case: &Case) -> bool {
    cache::thrash(case).is_some() && case.read_again() >= 16 * MIB
}

fn cold_words(case: &Case, figures: &mut Figures) -> Words {
    let usage = case.usage;
    let mut evidence = format!(
        "Its threads slept {} in faults on files ({} major faults). With readahead and the wait for a CPU afterwards, those took {} of their working time.",
        figures.nanos("file_fault_seconds", case.time(Cause::FileFault)),
        figures.count("major_faults", usage.major_faults),
        figures.share(
            "working_share",
            cold_ns(case).unwrap_or(0),
            usage.working_ns()
        ),
    );
    if case.window.sources.has(Figure::Inserts) {
        let inserted = figures.bytes("inserted_bytes", usage.inserted_bytes);
        evidence += &format!(" They brought in {inserted}.");
    }
    Words {
        reason: None,
        subject: case.chief_file(),
        summary: format!(
            "{} waits for mapped files to be read in, one fault at a time.",
            case.who()
        ),
        evidence: evidence + &case.disk_note(figures),
        advice: format!(
            "Ask for the data ahead of use, with MADV_WILLNEED or io_uring; {} compares the ways.",
            case.trial("cold")
        ),
    }
}

/// Bytes inserted in folios so small that a fault maps no more than usual, and the most of them
/// that its faults can have mapped.
fn read_and_mapped(case: &Case) -> (u64, u64) {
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

fn amplification(case: &Case) -> Option<u64> {
    let (read, mapped) = read_and_mapped(case);
    let by_faults = case.time(Cause::FileFault) / 4 >= case.time(Cause::DiskIo);
    let sizeable = case.sizeable(read >= 16 * MIB && case.usage.major_faults >= 8);
    let wasted = scaled(cold_ns(case)?, read.checked_sub(mapped)?, read);
    case.takes(wasted, 20)
        .filter(|_| read / 4 >= mapped && by_faults && sizeable)
}

fn amplification_words(case: &Case, figures: &mut Figures) -> Words {
    let (read, mapped) = read_and_mapped(case);
    let major = case.usage.major_faults;
    Words {
        reason: None,
        subject: case.chief_file(),
        summary: format!("{} reads far more of its mapped files than it touches.", case.who()),
        evidence: format!(
            "Readahead brought in {} for {} major faults, {} each, but its faults mapped only about {} ({}).",
            figures.bytes("read_ahead_bytes", read),
            figures.count("major_faults", major),
            figures.bytes("bytes_per_major_fault", read / major.max(1)),
            figures.bytes("touched_bytes", mapped),
            figures.share("touched_share", mapped, read)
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

fn storm_evidence(case: &Case, figures: &mut Figures, kind: FaultKind, on: &str) -> String {
    format!(
        "Fault handling took {} of its CPU time, at {} faults on {on}.",
        figures.share(
            "fault_cpu_share",
            case.cpu(CpuIn::Fault),
            case.time(Cause::OnCpu)
        ),
        figures.rate(
            "faults_per_second",
            case.per_second(case.usage.faults[kind])
        )
    )
}

fn file_storm(case: &Case) -> Option<u64> {
    storm(case, FaultKind::File, Figure::FileFaults).filter(|_| is_warm(case))
}

fn file_storm_words(case: &Case, figures: &mut Figures) -> Words {
    Words {
        reason: None,
        subject: case.chief_file(),
        summary: format!(
            "{} spends its CPU time mapping file pages that are already cached.",
            case.who()
        ),
        evidence: storm_evidence(case, figures, FaultKind::File, "cached files"),
        advice: format!(
            "Keep files mapped between queries, or map them with MAP_POPULATE, or read into a reused buffer; {} compares the ways.",
            case.trial("warm")
        ),
    }
}

/// Its CPU time in anonymous faults, if they read from swap. With readahead one in eight is major.
fn swap_cpu_ns(case: &Case) -> u64 {
    let (usage, all) = (case.usage, case.usage.all_faults());
    let from_swap = usage
        .major_faults
        .saturating_sub(usage.faults[FaultKind::File]);
    if !at_least(from_swap, 10, all) {
        return 0;
    }
    scaled(case.cpu(CpuIn::Fault), usage.faults[FaultKind::Anon], all)
}

/// From a quick device, or from compressed memory, swapping is mostly CPU time.
fn is_swapping(case: &Case) -> bool {
    let ns = case.time(Cause::AnonFault) + swap_cpu_ns(case);
    case.takes(ns, 20).is_some() && case.sizeable(case.usage.major_faults >= 100)
}

fn anon_storm(case: &Case) -> Option<u64> {
    let storm = storm(case, FaultKind::Anon, Figure::AnonFaults);
    let cpu = swap_cpu_ns(case).max(storm.unwrap_or(0));
    is_swapping(case)
        .then(|| case.time(Cause::AnonFault) + cpu)
        .or(storm)
}

fn anon_storm_words(case: &Case, figures: &mut Figures) -> Words {
    if is_swapping(case) {
        let cpu = match swap_cpu_ns(case) {
            0 => String::new(),
            ns => format!(" and ran {}", figures.nanos("fault_cpu_seconds", ns)),
        };
        let memory = case.window.memory_of(case.process);
        return Words {
            reason: Some(Reason::Swap),
            subject: memory.and_then(|group| group.limited_by.clone()),
            summary: format!("{} waits for its own memory to be swapped back in.", case.who()),
            evidence: format!(
                "Its threads slept {}{cpu} in faults on anonymous memory, with {} major faults.{}",
                figures.nanos("anon_fault_seconds", case.time(Cause::AnonFault)),
                figures.rate("major_faults_per_second", case.per_second(case.usage.major_faults)),
                case.headroom_note(figures)
            ),
            advice: "Give it more memory, as with `systemctl set-property UNIT MemoryMax=SIZE`, or shrink its heap.".to_owned(),
        };
    }
    Words {
        reason: None,
        subject: None,
        summary: format!(
            "{} spends its CPU time faulting in fresh memory.",
            case.who()
        ),
        evidence: storm_evidence(case, figures, FaultKind::Anon, "anonymous memory"),
        advice:
            "Reuse buffers instead of freeing them, or let the allocator keep memory: for glibc, \
                 `MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 COMMAND`."
                .to_owned(),
    }
}
