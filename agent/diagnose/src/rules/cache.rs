//! Rules about the page cache: thrash, contention on insertion, and eviction by a neighbour.

use pagestall_model::{Cause, CpuIn, Figure, units};

use super::rule::{Rule, Suffering, Wording};
use crate::arithmetic::at_least;
use crate::case::{Case, label};
use crate::evidence::unused_readahead;
use crate::finding::Figures;
use crate::kinds::Reason;
use crate::owner::{Owner, Setting};
use crate::remedies::less_readahead;
use crate::stalls::is_sizeable;
use crate::thresholds::{
    CONTENDED_INSERT_PERCENT, LEAST_REFAULT_BYTES, MOST, SIZEABLE, THRASHING_READAHEAD,
};
use crate::tree::{Branch, Group, Part};

/// Enough page cache for a program that streams.
const CULPRIT_CACHE_BYTES: u64 = 256 << 20;
const CACHE_FIGURES: &[Figure] = &[Figure::Inserts, Figure::Evictions, Figure::Refaults];

pub const THRASH: Rule = Rule {
    needs: CACHE_FIGURES,
    blind_spot: refaults_of_unknown_owner,
    ..Rule::new(thrash_words)
};

pub const CONTENTION: Rule = Rule {
    needs: &[Figure::CpuSplit],
    blind_spot: |case, _| case.too_few_samples(CpuIn::PageCacheInsert, CONTENDED_INSERT_PERCENT),
    ..Rule::new(contention_words)
};

pub const NEIGHBOUR: Rule = Rule {
    needs: CACHE_FIGURES,
    ..Rule::new(neighbour_words)
};

/// Reports refaults that the cgroup counted but that sampling could not attribute to a process.
fn refaults_of_unknown_owner(case: &Case, group: &Group) -> Option<String> {
    let is_sampled = case.window.sources.is_sampled(Figure::Refaults);
    let reading = group.time_in(Branch::Paging) + group.time_in(Branch::Storage);
    let matters = is_sampled && is_sizeable(reading, group.ns, case.window);
    let cgroup = case.process.cgroup.as_ref().filter(|_| matters)?;
    let (unclaimed, inserted) = (
        case.window.unclaimed_refaults(cgroup),
        case.usage.inserted_bytes,
    );
    (unclaimed.min(inserted) >= LEAST_REFAULT_BYTES && at_least(unclaimed, SIZEABLE, inserted))
        .then(|| {
            let bytes = units::bytes(unclaimed);
            format!(
                "cgroup {cgroup} had {bytes} of refaults, which cannot be attributed to a process"
            )
        })
}

fn thrash_words(case: &Suffering, figures: &mut Figures) -> Wording {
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
        it.shared_bytes
            .filter(|shared| at_least(*shared, MOST, all))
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
    } else if case.reads_ahead(THRASHING_READAHEAD) {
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
        can_shrink: case.can_shrink(),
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

fn contention_words(case: &Suffering, figures: &mut Figures) -> Wording {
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

fn neighbour_words(case: &Suffering, figures: &mut Figures) -> Wording {
    let usage = case.usage;
    let evictors = case.parts(|part, other| other.filter(|_| matches!(part, Part::EvictedBy(_))));
    let culprit = evictors.first().map(|it| it.0);
    let other = culprit.map_or(case.process, |id| &case.window.processes[&id]);
    let evicted = culprit
        .and_then(|id| case.process.evicted_by.get(&id))
        .copied()
        .unwrap_or(0);
    let same_cgroup = if other.cgroup == case.process.cgroup {
        "in a cgroup of its own "
    } else {
        ""
    };
    let size = other
        .private_bytes
        .saturating_mul(2)
        .saturating_add(CULPRIT_CACHE_BYTES);
    let size = units::typed(units::round_up(size));
    let owner = other.cgroup.as_ref().filter(|_| same_cgroup.is_empty());
    let limit = match owner.map(|it| Owner::of(case.window, it)) {
        None | Some(Owner::Cgroup(_)) => format!("systemd's `MemoryMax={size}`"),
        Some(owner) => format!("{size} {}", owner.place_of(Setting::MemoryLimit)),
    };
    Wording {
        subject: case.main_file(),
        culprit,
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
            figures.nanos("paging_seconds", case.lost_ns),
            case.code_note(figures)
        ),
        remedy: format!(
            "Run {} {same_cgroup}under a memory limit, such as {limit}, or have it read with O_DIRECT. \
             It has {} of private memory, and is killed if that outgrows the limit.",
            other.name,
            figures.bytes("culprit_private_bytes", other.private_bytes)
        ),
        ..Wording::default()
    }
}
