//! Rules about waits in the kernel's memory management, and about async workers that block.

use pagestall_model::{Cause, Counter, Figure};

use super::rule::{Rule, Wording};
use crate::Figures;
use crate::arithmetic::at_least;
use crate::case::Case;
use crate::paging::thrashes;

pub const CONVOY: Rule = Rule::new(convoy, convoy_words);
pub const MMAP_LOCK: Rule = Rule::new(mmap_lock, mmap_lock_words);
pub const EXECUTOR: Rule = Rule::new(executor, executor_words);
pub const DIRTY: Rule = Rule::new(dirty, dirty_words);

fn behind_faults_ns(case: &Case) -> u64 {
    case.usage[Counter::ConvoyNs].min(case.usage.active_in(Cause::Futex))
}

fn convoy(case: &Case) -> Option<u64> {
    let (usage, lost) = (case.usage, behind_faults_ns(case));
    let repeated =
        case.process.convoy_threads >= 2 && case.pool_meets(usage[Counter::ConvoyWaits] >= 20);
    // In a thrash every thread faults, so some waiting behind faults is only a symptom.
    let least = if thrashes(case) { 50 } else { 15 };
    (repeated && at_least(lost, least, usage.active_ns())).then_some(lost)
}

fn convoy_words(case: &Case, figures: &mut Figures) -> Wording {
    let lost = behind_faults_ns(case);
    Wording {
        summary: format!(
            "Threads of {} queue up behind one that is blocked in a page fault.",
            case.who()
        ),
        evidence: format!(
            "{} threads waited {} times for a thread that was in a fault: {}, or {} of their futex time.",
            figures.count("threads", case.process.convoy_threads.into()),
            figures.count("waits", case.usage[Counter::ConvoyWaits]),
            figures.nanos("waited_seconds", lost),
            figures.share("futex_share", lost, case.time(Cause::Futex))
        ),
        advice: format!(
            "Touch or prefetch the data before taking the lock; {} shows which lock.",
            case.flame_graph()
        ),
        ..Wording::default()
    }
}

fn mmap_lock(case: &Case) -> Option<u64> {
    case.if_share(case.time(Cause::MmapLock), 15)
}

fn mmap_lock_words(case: &Case, figures: &mut Figures) -> Wording {
    let kernel = if case.window.host.per_vma_locks {
        "This kernel has per-VMA locks, so mostly mmap, munmap and mprotect wait."
    } else {
        "This kernel has no per-VMA locks, so every fault waits for any mmap or munmap."
    };
    Wording {
        summary: format!(
            "Threads of {} contend for the lock on their address space.",
            case.who()
        ),
        evidence: format!(
            "They blocked on mmap_lock {} times, for {}: {} of active time less futex waits. {kernel}",
            figures.count("waits", case.usage.waits[Cause::MmapLock]),
            figures.nanos("waited_seconds", case.time(Cause::MmapLock)),
            figures.share(
                "working_share",
                case.time(Cause::MmapLock),
                case.usage.active_less_futex_ns()
            )
        ),
        advice: format!(
            "Map once and keep the mappings; {} shows which code maps and unmaps.",
            case.flame_graph()
        ),
        ..Wording::default()
    }
}

fn executor(case: &Case) -> Option<u64> {
    let blocked = case.usage.executor_blocked_ns;
    (at_least(blocked, 10, case.usage.executor_ns)
        || at_least(blocked, 25, case.window.duration_ns))
    .then_some(blocked)
}

fn executor_words(case: &Case, figures: &mut Figures) -> Wording {
    let usage = case.usage;
    Wording {
        summary: format!("The async workers of {} block on storage, and so hold up every task queued on them.", case.who()),
        evidence: format!(
            "Threads that run an event loop blocked for {} in disk I/O and faults: {} of their time.{}",
            figures.nanos("blocked_seconds", usage.executor_blocked_ns),
            figures.share("blocked_share", usage.executor_blocked_ns, usage.executor_ns),
            case.disk_note(figures)
        ),
        advice: "Move file access to spawn_blocking, or to io_uring; `pagestall ab --readers tokio-fs,uring-tokio` compares the two."
            .to_owned(),
    ..Wording::default()
}
}

fn dirty(case: &Case) -> Option<u64> {
    case.if_share(case.time(Cause::DirtyThrottle), 10)
}

fn dirty_words(case: &Case, figures: &mut Figures) -> Wording {
    let held = case.time(Cause::DirtyThrottle);
    let mut evidence = format!(
        "It was paused {} times, for {}: {} of active time less futex waits.",
        figures.count("waits", case.usage.waits[Cause::DirtyThrottle]),
        figures.nanos("waited_seconds", held),
        figures.share("working_share", held, case.usage.active_less_futex_ns()),
    );
    if case.window.sources.has(Figure::BlockBytes) {
        let written = figures.bytes("writeback_bytes", case.window.writeback_bytes());
        evidence += &format!(" The kernel's flushers wrote {written}.");
    }
    Wording {
        summary: format!("{} dirties pages faster than they can be written, so the kernel throttles it.", case.who()),
        evidence,
        advice: "Write with O_DIRECT, or flush as you go with sync_file_range; `sysctl vm.dirty_ratio vm.dirty_bytes` shows the limit."
            .to_owned(),
    ..Wording::default()
}
}
