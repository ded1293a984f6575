//! Rules about page faults.

use pagestall_model::{Cause, Counter, CpuIn, FaultKind, Figure, Name};

use super::case::{Case, MIB, at_least, lacks, scaled};
use super::rule::{Rule, Words};
use super::{Figures, Reason, cache};

pub const COLD: Rule = Rule {
    // Without this measurement or the kernel's symbols, a sleep in a fault is counted as `Other`.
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
    // Swapping can be detected without these, so they are not in `needs`.
    blind: |case| {
        let lacking = lacks(case.window, &[Figure::AnonFaults, Figure::CpuSplit]);
        lacking.or_else(|| case.too_few_samples(CpuIn::Fault, 30))
    },
    ..Rule::new(anon_storm, anon_storm_words)
};

/// The kernel's fault-around size: how much it maps for one fault on cached pages.
const FAULT_AROUND_BYTES: u64 = 64 << 10;

/// The number of file faults, or of all faults if their kinds were not measured.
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

/// The time spent waiting for mapped files, plus the CPU time of the readahead that the faults
/// start.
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

/// Whether it thrashes, by the size that a pool must reach. Other rules give way to thrash, so a
/// laxer test would leave a process with a few refaults with neither finding.
pub fn thrashes(case: &Case) -> bool {
    cache::thrash(case).is_some() && case.read_again() >= 16 * MIB
}

fn major_faults(case: &Case, figures: &mut Figures) -> String {
    let count = case.usage.major_faults;
    let noun = if count == 1 { "fault" } else { "faults" };
    format!("{} major {noun}", figures.count("major_faults", count))
}

fn cold_words(case: &Case, figures: &mut Figures) -> Words {
    let usage = case.usage;
    let mut evidence = format!(
        "Its threads slept {} in faults on files ({}). With readahead and the wait for a CPU afterwards, those took {} of their working time.",
        figures.nanos("file_fault_seconds", case.time(Cause::FileFault)),
        major_faults(case, figures),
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
    if let Some(words) = without_readahead(case, figures) {
        return Words {
            evidence: evidence + &words.evidence,
            ..words
        };
    }
    Words {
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
        ..Words::default()
    }
}

/// Describes a process that reads sequentially but gets only a page or two for each fault.
fn without_readahead(case: &Case, figures: &mut Figures) -> Option<Words> {
    let (usage, inserted) = (case.usage, case.usage.inserted_bytes);
    let each = inserted.checked_div(usage.major_faults)?;
    if each > 2 * case.window.host.page_bytes
        || !at_least(usage[Counter::SequentialBytes], 70, inserted)
    {
        return None;
    }
    let mut words = Words {
        reason: Some(Reason::NoReadahead),
        subject: case.chief_file(),
        summary: format!(
            "{} reads a mapped file in order, but without readahead: a page at a time.",
            case.who()
        ),
        evidence: format!(
            " {} of that was in order, at {} a fault.",
            figures.share(
                "sequential_share",
                usage[Counter::SequentialBytes],
                inserted
            ),
            figures.bytes("bytes_per_major_fault", each)
        ),
        ..Words::default()
    };
    let is_random = case.costliest_data().is_some_and(|(_, file)| file.random);
    match case
        .chief_disk()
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

/// The bytes inserted in folios no larger than the fault-around size, and an upper bound on how
/// many of them its faults mapped. Larger folios are left out because one fault can map all of one.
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

/// Whether its faults read at least `times` as much as they can have mapped.
fn reads_ahead(case: &Case, times: u64) -> bool {
    let (read, mapped) = read_and_mapped(case);
    let by_faults = case.time(Cause::FileFault) / 4 >= case.time(Cause::DiskIo);
    read / times >= mapped
        && by_faults
        && case.sizeable(read >= 16 * MIB && case.usage.major_faults >= 8)
}

/// Whether wasted readahead is the reason for its thrash. Any thrash evicts some readahead before
/// it is used, so this takes four times the waste that makes a finding by itself.
pub fn thrashes_by_readahead(case: &Case) -> bool {
    reads_ahead(case, 16) && thrashes(case)
}

fn amplification(case: &Case) -> Option<u64> {
    let (read, mapped) = read_and_mapped(case);
    let wasted = scaled(cold_ns(case)?, read.checked_sub(mapped)?, read);
    case.takes(wasted, 20)
        .filter(|_| reads_ahead(case, 4) && !thrashes_by_readahead(case))
}

/// A sentence on how much of its readahead was used.
pub fn waste(case: &Case, figures: &mut Figures) -> String {
    let ((read, mapped), major) = (read_and_mapped(case), case.usage.major_faults);
    format!(
        "Readahead brought in {} for {}, {} each, but its faults mapped only about {} ({}).",
        figures.bytes("read_ahead_bytes", read),
        major_faults(case, figures),
        figures.bytes("bytes_per_major_fault", read / major.max(1)),
        figures.bytes("touched_bytes", mapped),
        figures.share("touched_share", mapped, read)
    )
}

/// Advice to lower the readahead of its data's device.
pub fn less_readahead(case: &Case) -> String {
    match case
        .chief_disk()
        .and_then(|it| Some((it, it.read_ahead_kb?)))
    {
        Some((disk, kb)) => format!(
            "Lower read_ahead_kb on {} from {kb}, and then restart it: `echo 16 > {}`.",
            disk.name, disk.read_ahead_setting
        ),
        None => {
            "Lower the device's readahead, as with blockdev's `--setra 32`, and then restart it."
                .to_owned()
        }
    }
}

fn amplification_words(case: &Case, figures: &mut Figures) -> Words {
    Words {
        subject: case.chief_file(),
        summary: format!(
            "{} reads far more of its mapped files than it touches.",
            case.who()
        ),
        evidence: waste(case, figures),
        remedy: less_readahead(case),
        advice: "Or mark the mapping MADV_RANDOM, which spares the device's other users."
            .to_owned(),
        ..Words::default()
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
        subject: case.chief_file(),
        summary: format!(
            "{} spends its CPU time mapping file pages that are already cached.",
            case.who()
        ),
        evidence: storm_evidence(case, figures, FaultKind::File, "cached files"),
        advice: "Keep files mapped between queries, or map them with MAP_POPULATE, or read into a reused buffer; \
                 `pagestall ab --scenarios warm` compares the ways."
            .to_owned(),
        ..Words::default()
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
    case.takes(ns, 20).is_some() && case.sizeable(case.usage.major_faults >= 100)
}

/// The CPU time of the faults that `counter` samples, if that alone is a storm. Huge-page and
/// copy-on-write faults are too few, or of no known kind, for [`storm`] to find.
fn costly_ns(case: &Case, counter: Counter) -> Option<u64> {
    let (there, all) = (case.usage[counter], case.usage.samples.total());
    let ns = scaled(case.time(Cause::OnCpu), there, all);
    case.takes(ns, 20)
        .filter(|_| at_least(there, 30, all) && case.sizeable(there >= 20))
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
            summary: format!(
                "{} waits for its own memory to be swapped back in.",
                case.who()
            ),
            evidence: format!(
                "Its threads slept {}{cpu} in faults on anonymous memory, with {} major faults.{}",
                figures.nanos("anon_fault_seconds", case.time(Cause::AnonFault)),
                figures.rate(
                    "major_faults_per_second",
                    case.per_second(case.usage.major_faults)
                ),
                case.headroom_note(figures)
            ),
            remedy: case.more_memory() + ", or shrink its heap.",
            ..Words::default()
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
                format!("Give huge pages only to those who ask: `echo madvise > {SETTING}`."),
            ),
            _ => (
                ", so it asks for them with MADV_HUGEPAGE",
                format!("Turn huge pages off: `echo never > {SETTING}`."),
            ),
        };
        return Words {
            reason: Some(Reason::HugePages),
            subject: Some(Name::new(SETTING)),
            summary: format!("{} spends its CPU time clearing huge pages: each first touch takes a whole one.", case.who()),
            evidence: format!(
                "Faults that take a transparent huge page had {share} of its CPU time, at {} faults. The host's setting is {mode}{asked}.",
                figures.rate("faults_per_second", case.per_second(case.usage.all_faults()))
            ),
            remedy,
            advice: "Or, for it alone, mark sparsely used memory MADV_NOHUGEPAGE, or keep it instead of giving it back.".to_owned(),
            ..Words::default()
        };
    }
    if let Some(share) = share(Counter::CopyOnWriteSamples) {
        return Words {
            reason: Some(Reason::CopyOnWrite),
            summary: format!("{} spends its CPU time copying pages that a fork made it share.", case.who()),
            evidence: format!(
                "Copy-on-write faults took {share} of its CPU time, at {} faults.",
                figures.rate("faults_per_second", case.per_second(case.usage.all_faults()))
            ),
            advice: "Fork less often, or start other programs with posix_spawn; MADV_DONTFORK keeps memory out of a fork.".to_owned(),
            ..Words::default()
        };
    }
    Words {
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
        ..Words::default()
    }
}
