//! Rules about page faults.

use pagestall_model::{Cause, Counter, CpuIn, FaultKind, Figure, Name};

use super::rule::{Rule, Wording};
use crate::arithmetic::{at_least, scaled};
use crate::case::Case;
use crate::evidence::{lacks, major_faults, unused_readahead};
use crate::paging::{
    file_faults_at_most, insert_contention_ns, read_and_mapped, reads_ahead, thrashes,
    thrashes_by_readahead,
};
use crate::remedies::less_readahead;
use crate::{Figures, Reason};

pub const COLD: Rule = Rule {
    // Without this measurement or the kernel's symbols, a sleep in a fault is counted as `Other`.
    blind_spot: |case| {
        case.if_share(case.time(Cause::Other), 20)?;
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
    blind_spot: |case| case.too_few_samples(CpuIn::Fault, 30),
    ..Rule::new(file_storm, file_storm_words)
};

pub const ANON_STORM: Rule = Rule {
    // Swapping can be detected without these, so they are not in `needs`.
    blind_spot: |case| {
        let lacking = lacks(case.window, &[Figure::AnonFaults, Figure::CpuSplit]);
        lacking.or_else(|| case.too_few_samples(CpuIn::Fault, 30))
    },
    ..Rule::new(anon_storm, anon_storm_words)
};

/// Whether the file faults mostly found their pages cached.
fn is_warm(case: &Case) -> bool {
    let touched = file_faults_at_most(case).saturating_mul(case.window.host.page_bytes);
    case.usage.inserted_bytes < touched / 4
}

/// The time spent waiting for mapped files, plus the CPU time of the readahead that the faults
/// start.
fn cold_ns(case: &Case) -> Option<u64> {
    let waited = case.if_share(case.file_fault_wait_ns(), 5)?;
    let cpu = scaled(
        case.cpu(CpuIn::Fault),
        case.usage.faults[FaultKind::File],
        case.usage.all_faults(),
    );
    // Contended insertion is a finding of its own.
    let inserting = insert_contention_ns(case).map_or(case.cpu(CpuIn::PageCacheInsert), |_| 0);
    Some(waited + if is_warm(case) { 0 } else { cpu + inserting })
}

fn cold(case: &Case) -> Option<u64> {
    let reads = case.usage.major_faults > 0 || case.usage.inserted_bytes > 0;
    case.if_share(cold_ns(case)?, 20)
        .filter(|_| reads && !thrashes(case))
}

fn cold_words(case: &Case, figures: &mut Figures) -> Wording {
    let usage = case.usage;
    let mut evidence = format!(
        "Its threads blocked for {} in file faults ({}). With readahead and run-queue delay, faults took {} of active time less futex waits.",
        figures.nanos("file_fault_seconds", case.time(Cause::FileFault)),
        major_faults(case, figures),
        figures.share(
            "working_share",
            cold_ns(case).unwrap_or(0),
            usage.active_less_futex_ns()
        ),
    );
    if case.window.sources.has(Figure::Inserts) {
        let inserted = figures.bytes("inserted_bytes", usage.inserted_bytes);
        evidence += &format!(" They cached {inserted}.");
    }
    if let Some(words) = without_readahead(case, figures) {
        return Wording {
            evidence: evidence + &words.evidence,
            ..words
        };
    }
    Wording {
        subject: case.main_file(),
        summary: format!(
            "{} waits for mapped files to be read in, one fault at a time.",
            case.who()
        ),
        evidence: evidence + &case.disk_note(figures),
        advice: format!(
            "Ask for the data ahead of use, with MADV_WILLNEED or io_uring; {} compares the options.",
            case.trial("cold")
        ),
        ..Wording::default()
    }
}

/// Describes a process that reads sequentially but gets only a page or two for each fault.
fn without_readahead(case: &Case, figures: &mut Figures) -> Option<Wording> {
    let (usage, inserted) = (case.usage, case.usage.inserted_bytes);
    let each = inserted.checked_div(usage.major_faults)?;
    if each > 2 * case.window.host.page_bytes
        || !at_least(usage[Counter::SequentialBytes], 70, inserted)
    {
        return None;
    }
    let mut words = Wording {
        reason: Some(Reason::NoReadahead),
        subject: case.main_file(),
        summary: format!(
            "{} reads a mapped file sequentially without readahead, a page at a time.",
            case.who()
        ),
        evidence: format!(
            " {} of that was sequential, at {} per fault.",
            figures.share(
                "sequential_share",
                usage[Counter::SequentialBytes],
                inserted
            ),
            figures.bytes("bytes_per_major_fault", each)
        ),
        ..Wording::default()
    };
    let is_random = case.main_data_file().is_some_and(|(_, file)| file.random);
    match case
        .main_disk()
        .filter(|it| !is_random && it.read_ahead_kb <= Some(2 * (each >> 10)))
    {
        Some(disk) if disk.read_ahead_kb.is_some() => {
            let kb = figures.count("read_ahead_kb", disk.read_ahead_kb.unwrap_or(0));
            words.evidence += &format!(" read_ahead_kb is {kb} on {}.", disk.name);
            words.remedy = format!(
                "Turn readahead on: `echo 128 > {}`.",
                disk.read_ahead_setting
            );
        }
        _ => {
            if is_random {
                words.evidence += " The file is mapped with MADV_RANDOM.";
            }
            words.advice =
                "For this scan, mark the mapping MADV_SEQUENTIAL and not MADV_RANDOM.".to_owned();
        }
    }
    Some(words)
}

fn amplification(case: &Case) -> Option<u64> {
    let (read, mapped) = read_and_mapped(case);
    let wasted = scaled(cold_ns(case)?, read.checked_sub(mapped)?, read);
    case.if_share(wasted, 20)
        .filter(|_| reads_ahead(case, 4) && !thrashes_by_readahead(case))
}

fn amplification_words(case: &Case, figures: &mut Figures) -> Wording {
    Wording {
        subject: case.main_file(),
        summary: format!(
            "{} reads far more of its mapped files than it touches.",
            case.who()
        ),
        evidence: unused_readahead(case, figures),
        remedy: less_readahead(case),
        advice: "Or mark the mapping MADV_RANDOM, which does not affect the device's other users."
            .to_owned(),
        ..Wording::default()
    }
}

fn storm(case: &Case, kind: FaultKind, figure: Figure) -> Option<u64> {
    let faults = case.window.sources.known(figure, case.usage.faults[kind])?;
    let cpu = scaled(case.cpu(CpuIn::Fault), faults, case.usage.all_faults());
    // Huge pages make few faults, each a long one.
    let is_sizeable = case.pool_meets(faults >= 20_000 || cpu >= 500_000_000);
    let dominant = at_least(faults, 60, case.usage.all_faults());
    case.if_share(cpu, 20)
        .filter(|_| case.cpu_share(CpuIn::Fault, 30) && dominant && is_sizeable)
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

fn file_storm_words(case: &Case, figures: &mut Figures) -> Wording {
    Wording {
        subject: case.main_file(),
        summary: format!(
            "{} spends its CPU time mapping file pages that are already cached.",
            case.who()
        ),
        evidence: storm_evidence(case, figures, FaultKind::File, "cached files"),
        advice: "Keep files mapped between queries, or map them with MAP_POPULATE, or read into a reused buffer; \
                 `pagestall ab --scenarios warm` compares the options."
            .to_owned(),
        ..Wording::default()
    }
}

/// Its CPU time in anonymous faults, if they read from swap. Swap readahead makes only one in eight
/// of those faults major.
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

/// With a fast device or compressed memory, swapping is mostly CPU time, so that counts too.
fn is_swapping(case: &Case) -> bool {
    let ns = case.time(Cause::AnonFault) + swap_cpu_ns(case);
    case.if_share(ns, 20).is_some() && case.pool_meets(case.usage.major_faults >= 100)
}

/// The CPU time of the faults that `counter` samples, if that alone is a storm. Huge-page and
/// copy-on-write faults are too few, or of no known kind, for [`storm`] to find.
fn costly_ns(case: &Case, counter: Counter) -> Option<u64> {
    let (there, all) = (case.usage[counter], case.usage.samples.total());
    let ns = scaled(case.time(Cause::OnCpu), there, all);
    case.if_share(ns, 20)
        .filter(|_| at_least(there, 30, all) && case.pool_meets(there >= 20))
}

fn anon_storm(case: &Case) -> Option<u64> {
    let costly =
        [Counter::HugePageSamples, Counter::CopyOnWriteSamples].map(|it| costly_ns(case, it));
    let storm =
        storm(case, FaultKind::Anon, Figure::AnonFaults).max(costly.into_iter().flatten().max());
    let cpu = swap_cpu_ns(case).max(storm.unwrap_or(0));
    is_swapping(case)
        .then(|| case.time(Cause::AnonFault) + cpu)
        .or(storm)
}

fn anon_storm_words(case: &Case, figures: &mut Figures) -> Wording {
    if is_swapping(case) {
        let cpu = match swap_cpu_ns(case) {
            0 => String::new(),
            ns => format!(" and ran for {}", figures.nanos("fault_cpu_seconds", ns)),
        };
        let memory = case.window.memory_of(case.process);
        return Wording {
            reason: Some(Reason::Swap),
            subject: memory.and_then(|group| group.limited_by.clone()),
            summary: format!(
                "{} waits for its own memory to be swapped back in.",
                case.who()
            ),
            evidence: format!(
                "Its threads blocked for {}{cpu} in faults on anonymous memory, with {} major faults.{}",
                figures.nanos("anon_fault_seconds", case.time(Cause::AnonFault)),
                figures.rate(
                    "major_faults_per_second",
                    case.per_second(case.usage.major_faults)
                ),
                case.memory_note(figures)
            ),
            remedy: case.more_memory() + ", or shrink its heap.",
            ..Wording::default()
        };
    }
    let mut share = |counter| {
        let ns = costly_ns(case, counter)?;
        Some(figures.share("fault_cpu_share", ns, case.time(Cause::OnCpu)))
    };
    if let Some(share) = share(Counter::HugePageSamples) {
        const SETTING: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
        let mode = &case.window.host.huge_pages;
        let (asked, remedy) = match mode.bytes() {
            b"always" => (
                "",
                format!("Give huge pages only to programs that ask: `echo madvise > {SETTING}`."),
            ),
            _ => (
                ", so it asks for them with MADV_HUGEPAGE",
                format!("Turn huge pages off: `echo never > {SETTING}`."),
            ),
        };
        return Wording {
            reason: Some(Reason::HugePages),
            subject: Some(Name::new(SETTING)),
            summary: format!("{} spends its CPU time clearing huge pages: each first touch zeroes a whole one.", case.who()),
            evidence: format!(
                "Transparent huge page faults took {share} of its CPU time, at {} faults. The host's setting is {mode}{asked}.",
                figures.rate("faults_per_second", case.per_second(case.usage.all_faults()))
            ),
            remedy,
            advice: "Or, in this program only, mark sparsely used memory MADV_NOHUGEPAGE, or reuse memory instead of freeing it.".to_owned(),
            ..Wording::default()
        };
    }
    if let Some(share) = share(Counter::CopyOnWriteSamples) {
        return Wording {
            reason: Some(Reason::CopyOnWrite),
            summary: format!("{} spends its CPU time on copy-on-write faults after a fork.", case.who()),
            evidence: format!(
                "Copy-on-write faults took {share} of its CPU time, at {} faults.",
                figures.rate("faults_per_second", case.per_second(case.usage.all_faults()))
            ),
            advice: "Fork less often, or start other programs with posix_spawn; MADV_DONTFORK keeps memory out of a fork.".to_owned(),
            ..Wording::default()
        };
    }
    Wording {
        reason: Some(Reason::Churn),
        summary: format!(
            "{} spends its CPU time faulting in fresh memory.",
            case.who()
        ),
        evidence: storm_evidence(case, figures, FaultKind::Anon, "anonymous memory"),
        advice:
            "Reuse buffers instead of freeing them, or let the allocator keep memory: for glibc, start it with \
                 `MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000`."
                .to_owned(),
        ..Wording::default()
    }
}
