//! Rules about the page cache: too little of it, too many hands on it, or somebody else's.

use super::case::{Case, MIB, Words, at_least, label, scaled};
use crate::model::{Cause, Counter, CpuIn, Figure, Process, ProcessId, Usage};
use crate::units::{bytes, nanos, percent};

/// Much of what it reads it has read before, and it is still being evicted.
fn is_rereading(case: &Case) -> bool {
    let usage = case.usage;
    at_least(usage[Counter::RefaultBytes], 30, usage.inserted_bytes)
        && at_least(usage.evicted_bytes, 25, usage[Counter::RefaultBytes])
        && case.sizeable(usage[Counter::RefaultBytes] >= 16 * MIB)
}

pub fn thrash(case: &Case) -> Option<u64> {
    case.takes(case.paging_ns(), 20)
        .filter(|_| is_rereading(case))
}

pub fn thrash_words(case: &Case) -> Words {
    let usage = case.usage;
    let on_cpu = case.time(Cause::OnCpu);
    let cpu = if usage.samples.total() > 0 {
        let share = |place| percent(case.cpu(place), on_cpu);
        format!(
            " Reclaim took {} of its CPU time, its own code {}.",
            share(CpuIn::Reclaim),
            share(CpuIn::User)
        )
    } else {
        String::new()
    };
    Words {
        summary: format!(
            "{} is thrashing the page cache: it keeps reading again what was just evicted.",
            case.who()
        ),
        evidence: format!(
            "Of {} read into the cache, {}{} ({}) had been there before.{cpu}{}{}",
            bytes(usage.inserted_bytes),
            case.about(Figure::Refaults),
            bytes(usage[Counter::RefaultBytes]),
            percent(usage[Counter::RefaultBytes], usage.inserted_bytes),
            case.headroom_note(),
            case.code_note()
        ),
        advice: format!(
            "Give it more memory or fewer threads, or bypass the cache with O_DIRECT; {} shows what that would gain.",
            case.trial("pressure")
        ),
    }
}

pub fn contention(case: &Case) -> Option<u64> {
    case.cpu_share(CpuIn::PageCacheInsert, 30)
        .then(|| case.cpu(CpuIn::PageCacheInsert))
}

pub fn contention_words(case: &Case) -> Words {
    let (usage, functions) = (case.usage, &case.usage.functions);
    let races = match case
        .window
        .sources
        .known(Figure::InsertFunction, functions.insert_races)
    {
        Some(races) => format!(
            " {} of inserts lost a race.",
            percent(races, races + functions.inserts)
        ),
        None => String::new(),
    };
    Words {
        summary: format!(
            "{} spends its CPUs contending to insert into the page cache.",
            case.who()
        ),
        evidence: format!(
            "{} of its CPU time was in page-cache insertion and the lock under it, for {} folios ({}) and {} faults.{races}{}",
            percent(case.cpu(CpuIn::PageCacheInsert), case.time(Cause::OnCpu)),
            case.rate(usage.folios.total()),
            bytes(usage.inserted_bytes),
            case.rate(usage.all_faults()),
            case.disk_note()
        ),
        advice: format!(
            "Let fewer threads read each file at once, or bypass the cache with O_DIRECT; {} shows what that would gain.",
            case.trial("cold,pressure")
        ),
    }
}

fn demand(usage: &Usage) -> u64 {
    usage.inserted_bytes + usage.private_growth_bytes
}

/// The other process that caused most of its evictions by wanting far more memory than it did,
/// and how many bytes it evicted. Equals that evict one another have no culprit.
pub fn culprit<'a>(case: &Case<'a>) -> Option<(ProcessId, &'a Process, u64)> {
    let others = case
        .process
        .evicted_by
        .iter()
        .filter(|(id, _)| !case.members.contains(id));
    let (id, evicted) = others.max_by_key(|(_, bytes)| **bytes)?;
    let other = case.window.processes.get(id)?;
    let (ours, theirs) = (case.usage, &other.usage);
    let new_demand = |usage: &Usage| demand(usage).saturating_sub(usage[Counter::RefaultBytes]);
    let greedier = demand(theirs) >= 3 * demand(ours) / case.members.len() as u64
        || at_least(new_demand(theirs), 50, demand(theirs))
            && new_demand(theirs) >= 3 * new_demand(ours);
    // One that reads the same files brings in pages for both.
    let reads = |file| {
        other
            .files
            .get(file)
            .is_some_and(|theirs| theirs.counts.inserted_bytes > 0)
    };
    let shared = case.process.files.iter().filter(|(file, _)| reads(file));
    let shared: u64 = shared.map(|(_, file)| file.counts.evicted_bytes).sum();
    let guilty = at_least(*evicted, 50, ours.evicted_bytes)
        && greedier
        && !at_least(shared, 50, ours.evicted_bytes);
    guilty.then_some((*id, other, *evicted))
}

pub fn neighbour(case: &Case) -> Option<u64> {
    let usage = case.usage;
    let (.., evicted) = culprit(case).filter(|_| {
        usage[Counter::RefaultBytes] > 0 && case.sizeable(usage[Counter::RefaultBytes] >= 4 * MIB)
    })?;
    let rereading = scaled(
        case.paging_ns(),
        usage[Counter::RefaultBytes],
        usage.inserted_bytes,
    );
    case.takes(scaled(rereading, evicted, usage.evicted_bytes), 5)
}

pub fn neighbour_words(case: &Case) -> Words {
    let usage = case.usage;
    let (_, other, evicted) = culprit(case).unwrap_or((ProcessId::default(), case.process, 0));
    let same_cgroup = if other.cgroup == case.process.cgroup {
        "in a cgroup of its own "
    } else {
        ""
    };
    Words {
        summary: format!(
            "{} is pushed out of the page cache by {}.",
            case.who(),
            label(other)
        ),
        evidence: format!(
            "{} caused {} of the {} evicted from its files, by bringing in {} and growing by {}. It read {}{} again, and paging took {}.{}",
            other.name,
            percent(evicted, usage.evicted_bytes),
            bytes(usage.evicted_bytes),
            bytes(other.usage.inserted_bytes),
            bytes(other.usage.private_growth_bytes),
            case.about(Figure::Refaults),
            bytes(usage[Counter::RefaultBytes]),
            nanos(case.paging_ns()),
            case.code_note()
        ),
        advice: format!(
            "Run {} {same_cgroup}under a memory limit, as with `systemd-run --scope -p MemoryMax=256M COMMAND`, or have it read with O_DIRECT.",
            other.name
        ),
    }
}
