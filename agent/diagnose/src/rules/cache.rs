//! Rules about the page cache: thrash, contention on insertion, and eviction by a neighbour.

use pagestall_model::{Cause, Counter, CpuIn, Figure, Process, ProcessId, Usage, units};

use super::rule::{Rule, Wording};
use crate::arithmetic::{MIB, at_least, scaled};
use crate::case::Case;
use crate::evidence::{label, unused_readahead};
use crate::paging::{insert_contention_ns, thrash_ns, thrashes_by_readahead};
use crate::remedies::less_readahead;
use crate::{Figures, Reason};

const CACHE_FIGURES: &[Figure] = &[Figure::Inserts, Figure::Evictions, Figure::Refaults];

pub const THRASH: Rule = Rule {
    needs: CACHE_FIGURES,
    blind_spot: refaults_of_unknown_owner,
    ..Rule::new(thrash_ns, thrash_words)
};

pub const CONTENTION: Rule = Rule {
    needs: &[Figure::CpuSplit],
    blind_spot: |case| case.too_few_samples(CpuIn::PageCacheInsert, 30),
    ..Rule::new(insert_contention_ns, contention_words)
};

pub const NEIGHBOUR: Rule = Rule {
    needs: CACHE_FIGURES,
    culprit: |case| culprit(case).map(|(id, ..)| id),
    // A victim may be a small tenant that seldom runs.
    leniency: |_| 5,
    ..Rule::new(neighbour, neighbour_words)
};

/// Reports refaults that the cgroup counted but that sampling could not attribute to a process.
fn refaults_of_unknown_owner(case: &Case) -> Option<String> {
    let is_sampled = case.window.sources.is_sampled(Figure::Refaults);
    case.if_share(case.paging_ns(), 20).filter(|_| is_sampled)?;
    let cgroup = case.process.cgroup.as_ref()?;
    let (unclaimed, inserted) = (
        case.window.unclaimed_refaults(cgroup),
        case.usage.inserted_bytes,
    );
    (unclaimed.min(inserted) >= 16 * MIB && at_least(unclaimed, 30, inserted)).then(|| {
        let bytes = units::bytes(unclaimed);
        format!("cgroup {cgroup} had {bytes} of refaults, which cannot be attributed to a process")
    })
}

fn thrash_words(case: &Case, figures: &mut Figures) -> Wording {
    let (inserted, refaults) = (case.usage.inserted_bytes, case.refault_bytes());
    let mut evidence = format!(
        "Of {} read into the cache, {}{} ({}) was refaults (pages reread after eviction).",
        figures.bytes("inserted_bytes", inserted),
        case.refault_qualifier(),
        figures.bytes("refault_bytes", refaults),
        figures.share("refault_share", refaults, inserted),
    );
    if case.usage.samples.total() > 0 {
        let mut share = |key, place| figures.share(key, case.cpu(place), case.time(Cause::OnCpu));
        evidence += &format!(
            " Reclaim took {} of its CPU time, and its own code {}.",
            share("reclaim_cpu_share", CpuIn::Reclaim),
            share("user_cpu_share", CpuIn::User)
        );
    }
    evidence += &(case.memory_note(figures) + &case.code_note(figures));
    let group = case.window.memory_of(case.process);
    let shared = group.and_then(|it| {
        let all = it.limit_bytes.unwrap_or(case.window.host.memory_bytes);
        it.shared_bytes.filter(|shared| at_least(*shared, 50, all))
    });
    let (reason, remedy) = if let Some(shared) = shared {
        let remedy = format!(
            "Free some of the {} in shared memory, which outlives its process: `df -t tmpfs` and `ipcs -m` \
             show it. Or {}.",
            units::bytes(shared),
            case.more_cache(figures)
                .replacen("Raise", "raise", 1)
                .replacen("Give", "give", 1)
        );
        (Some(Reason::SharedMemory), remedy)
    } else if thrashes_by_readahead(case) {
        evidence += &format!(" {}", unused_readahead(case, figures));
        (Some(Reason::Readahead), less_readahead(case))
    } else {
        (None, case.more_cache(figures) + ".")
    };
    Wording {
        reason,
        subject: case.main_file(),
        summary: format!(
            "{} is thrashing the page cache: {}.",
            case.who(),
            match reason {
                Some(Reason::Readahead) => "readahead fills it with unused data",
                Some(Reason::SharedMemory) => "shared memory leaves too little for it",
                _ => "it keeps rereading evicted pages",
            }
        ),
        evidence,
        remedy,
        advice: format!(
            "Or {}run fewer threads, or bypass the cache with O_DIRECT.",
            if reason == Some(Reason::Readahead) {
                "use MADV_RANDOM, give it more memory, "
            } else {
                ""
            },
        ),
        proof: format!("{} compares the options.", case.trial("pressure")),
        ..Wording::default()
    }
}

fn contention_words(case: &Case, figures: &mut Figures) -> Wording {
    let (usage, sources) = (case.usage, &case.window.sources);
    let (inserting, on_cpu) = (case.cpu(CpuIn::PageCacheInsert), case.time(Cause::OnCpu));
    let mut evidence = format!(
        "{} of its CPU time was in page-cache insertion and its lock, at ",
        figures.share("insert_cpu_share", inserting, on_cpu),
    );
    if sources.has(Figure::Inserts) {
        evidence += &format!(
            "{} folios ({}) and ",
            figures.rate("folios_per_second", case.per_second(usage.folios.total())),
            figures.bytes("inserted_bytes", usage.inserted_bytes),
        );
    }
    let faults = figures.rate("faults_per_second", case.per_second(usage.all_faults()));
    evidence += &format!("{faults} faults.");
    if sources.has(Figure::InsertFunction) {
        let (lost, won) = (usage.functions.insert_races, usage.functions.inserts);
        let lost = figures.share("lost_race_share", lost, lost + won);
        evidence += &format!(" {lost} of inserts lost a race.");
    }
    Wording {
        subject: case.main_file(),
        summary: format!(
            "{} spends its CPU time contending to insert pages into the page cache.",
            case.who()
        ),
        evidence: evidence + &case.disk_note(figures),
        advice: format!(
            "Let fewer threads read each file at once, or bypass the cache with O_DIRECT; {} shows what that would gain.",
            case.trial("cold,pressure")
        ),
        ..Wording::default()
    }
}

/// The memory that it asked for, in bytes: page cache and private growth together.
fn demand(usage: &Usage) -> u64 {
    usage.inserted_bytes + usage.private_growth_bytes
}

/// The other process that caused most of its evictions by demanding far more memory, and the bytes
/// that it evicted. Processes with similar demand that evict one another have no culprit.
fn culprit<'a>(case: &Case<'a>) -> Option<(ProcessId, &'a Process, u64)> {
    let others = case
        .process
        .evicted_by
        .iter()
        .filter(|(id, _)| !case.members.contains(id));
    let (id, evicted) = others.max_by_key(|(_, bytes)| **bytes)?;
    let other = case.window.processes.get(id)?;
    let (ours, theirs) = (case.usage, &other.usage);
    let new_demand = |usage: &Usage| demand(usage).saturating_sub(usage[Counter::RefaultBytes]);
    let wants_new = at_least(new_demand(theirs), 50, demand(theirs));
    let is_sibling = other.is_like(case.process);
    // Without per-file figures, a like process that mostly refaults is assumed to share its files.
    if case.process.files.is_empty() && is_sibling && !wants_new {
        return None;
    }
    // The pool of its own group is no greedier for having more members.
    let each = |bytes| {
        bytes
            / if is_sibling {
                u64::from(other.count())
            } else {
                1
            }
    };
    let greedier = each(demand(theirs))
        >= demand(ours).saturating_mul(3) / u64::from(case.process.count())
        || wants_new && each(new_demand(theirs)) >= new_demand(ours).saturating_mul(3);
    // A process that reads the same files loads pages for both, so it is not to blame.
    let reads = |file| {
        other
            .files
            .get(file)
            .is_some_and(|theirs| theirs.counts.inserted_bytes > 0)
    };
    let shared = case.process.files.iter().filter(|(file, _)| reads(file));
    let shared: u64 = shared.map(|(_, file)| file.counts.evicted_bytes).sum();
    let shared = shared.max(case.process.shared_evictions.get(id).copied().unwrap_or(0));
    let guilty = at_least(*evicted, 50, ours.evicted_bytes)
        && greedier
        && !at_least(shared, 50, ours.evicted_bytes);
    guilty.then_some((*id, other, *evicted))
}

fn neighbour(case: &Case) -> Option<u64> {
    let usage = case.usage;
    let (.., evicted) = culprit(case)
        .filter(|_| case.refault_bytes() > 0 && case.pool_meets(case.refault_bytes() >= 4 * MIB))?;
    let rereading = scaled(case.paging_ns(), case.refault_bytes(), usage.inserted_bytes);
    case.if_share(scaled(rereading, evicted, usage.evicted_bytes), 5)
}

fn neighbour_words(case: &Case, figures: &mut Figures) -> Wording {
    let usage = case.usage;
    let (_, other, evicted) = culprit(case).unwrap_or((ProcessId::default(), case.process, 0));
    let same_cgroup = if other.cgroup == case.process.cgroup {
        "in a cgroup of its own "
    } else {
        ""
    };
    Wording {
        subject: case.main_file(),
        summary: format!(
            "{} has its pages evicted from the page cache by {}.",
            case.who(),
            label(other)
        ),
        evidence: format!(
            "{} caused {} of the {} evicted from its files, by caching {} and allocating {}. The victim had {}{} of refaults, and lost {} to paging.{}",
            other.name,
            figures.share("culprit_share", evicted, usage.evicted_bytes),
            figures.bytes("evicted_bytes", usage.evicted_bytes),
            figures.bytes("culprit_inserted_bytes", other.usage.inserted_bytes),
            figures.bytes("culprit_growth_bytes", other.usage.private_growth_bytes),
            case.refault_qualifier(),
            figures.bytes("refault_bytes", case.refault_bytes()),
            figures.nanos("paging_seconds", case.paging_ns()),
            case.code_note(figures)
        ),
        remedy: format!(
            "Run {} {same_cgroup}under a memory limit, such as systemd's `MemoryMax=256M`, or have it read with O_DIRECT.",
            other.name
        ),
        ..Wording::default()
    }
}
