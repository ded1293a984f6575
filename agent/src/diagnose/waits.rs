//! Rules about waiting: for other threads, for storage, and for a CPU.

use super::case::{Case, Words, at_least, label};
use super::faults::thrashes;
use crate::model::{Cause, Counter, Direction, Holder, Queued};
use crate::units::{self, bytes, nanos, percent};

fn behind_faults_ns(case: &Case) -> u64 {
    case.usage[Counter::ConvoyNs].min(case.usage.active_in(Cause::Futex))
}

pub fn convoy(case: &Case) -> Option<u64> {
    let (usage, lost) = (case.usage, behind_faults_ns(case));
    let repeated =
        case.process.convoy_threads >= 2 && case.sizeable(usage[Counter::ConvoyWaits] >= 20);
    // In thrash every thread faults, so some waiting behind faults is only a symptom.
    let least = if thrashes(case) { 50 } else { 15 };
    (repeated && at_least(lost, least, usage.active_ns())).then_some(lost)
}

pub fn convoy_words(case: &Case) -> Words {
    let lost = behind_faults_ns(case);
    Words {
        summary: format!(
            "Threads of {} queue up behind one that is asleep in a page fault.",
            case.who()
        ),
        evidence: format!(
            "{} threads waited {} times for a thread that was in a fault: {}, or {} of their futex time.",
            case.process.convoy_threads,
            units::count(case.usage[Counter::ConvoyWaits] as f64),
            nanos(lost),
            percent(lost, case.time(Cause::Futex))
        ),
        advice: format!(
            "Touch or prefetch the data before taking the lock; {} shows which lock.",
            case.flame_graph()
        ),
    }
}

pub fn mmap_lock(case: &Case) -> Option<u64> {
    case.takes(case.time(Cause::MmapLock), 15)
}

pub fn mmap_lock_words(case: &Case) -> Words {
    let kernel = if case.window.host.per_vma_locks {
        "This kernel has per-VMA locks, so mostly mmap, munmap and mprotect wait."
    } else {
        "This kernel has no per-VMA locks, so every fault waits for any mmap or munmap."
    };
    Words {
        summary: format!(
            "Threads of {} contend for the lock on their address space.",
            case.who()
        ),
        evidence: format!(
            "They slept on it {} times, for {}: {} of their working time. {kernel}",
            units::count(case.usage.waits[Cause::MmapLock] as f64),
            nanos(case.time(Cause::MmapLock)),
            percent(case.time(Cause::MmapLock), case.usage.working_ns())
        ),
        advice: format!(
            "Map once and keep the mappings; {} shows who maps and unmaps.",
            case.flame_graph()
        ),
    }
}

pub fn executor(case: &Case) -> Option<u64> {
    let blocked = case.usage.executor_blocked_ns;
    (at_least(blocked, 10, case.usage.executor_ns)
        || at_least(blocked, 25, case.window.duration_ns))
    .then_some(blocked)
}

pub fn executor_words(case: &Case) -> Words {
    let usage = case.usage;
    Words {
        summary: format!("The async workers of {} block on storage, and so hold up every task queued on them.", case.who()),
        evidence: format!(
            "Threads that run an event loop slept {} in disk I/O and faults: {} of their time.{}",
            nanos(usage.executor_blocked_ns),
            percent(usage.executor_blocked_ns, usage.executor_ns),
            case.disk_note()
        ),
        advice: "Move file access to spawn_blocking, or to io_uring; `pagestall ab --readers tokio-fs,uring-tokio` compares the two."
            .to_owned(),
    }
}

pub fn dirty(case: &Case) -> Option<u64> {
    case.takes(case.time(Cause::DirtyThrottle), 10)
}

pub fn dirty_words(case: &Case) -> Words {
    let held = case.time(Cause::DirtyThrottle);
    Words {
        summary: format!("{} dirties pages faster than they can be written, so the kernel holds it back.", case.who()),
        evidence: format!(
            "It was paused {} times, for {}: {} of its working time. The kernel's flushers wrote {}.",
            units::count(case.usage.waits[Cause::DirtyThrottle] as f64),
            nanos(held),
            percent(held, case.usage.working_ns()),
            bytes(case.window.writeback_bytes())
        ),
        advice: "Write with O_DIRECT, or flush as you go with sync_file_range; `sysctl vm.dirty_ratio vm.dirty_bytes` shows the limit."
            .to_owned(),
    }
}

/// A wait on a ring counts only as far as its own block requests were in flight.
fn storage_ns(case: &Case) -> u64 {
    case.time(Cause::DiskIo)
        + case
            .time(Cause::IoUring)
            .min(case.usage.block_latency.sum_ns)
}

pub fn disk(case: &Case) -> Option<u64> {
    case.takes(storage_ns(case), 40).filter(|_| !thrashes(case))
}

pub fn disk_words(case: &Case) -> Words {
    let usage = case.usage;
    let in_flight = usage.block_latency.sum_ns as f64 / case.window.duration_ns.max(1) as f64;
    let writes = usage.block_bytes[Direction::Write] > usage.block_bytes[Direction::Read];
    Words {
        summary: format!("{} mostly waits for storage.", case.who()),
        evidence: format!(
            "Its threads waited {} for I/O, {} of their working time, with {in_flight:.1} requests in flight on average.{}",
            nanos(storage_ns(case)),
            percent(storage_ns(case), usage.working_ns()),
            case.disk_note()
        ),
        advice: if writes {
            format!(
                "Sync less often and in larger batches; {} shows which writes wait.",
                case.flame_graph()
            )
        } else {
            "Keep more requests in flight, or read less; `pagestall read --reader uring FILE` shows what the device can give."
                .to_owned()
        },
    }
}

fn throttled_ns(case: &Case) -> u64 {
    case.window
        .cpu_limit_of(case.process)
        .map_or(0, |limit| limit.throttled_ns)
}

fn is_throttled(case: &Case) -> bool {
    at_least(throttled_ns(case), 10, case.window.duration_ns)
}

pub fn starved(case: &Case) -> Option<u64> {
    let usage = case.usage;
    // Waking an idle CPU takes time too, but more CPUs would not help.
    let unavoidable = if is_throttled(case) {
        0
    } else {
        usage.holder_ns[Holder::IdleCpu]
    };
    let queued = case.time(Cause::RunQueue).saturating_sub(unavoidable);
    let plain = usage.queued_ns[Queued::Plain].min(queued);
    // Threads that hand one CPU back and forth wait often, but never long.
    let waits_are_long =
        queued >= 200_000 * (usage.voluntary_switches + usage.involuntary_switches);
    // Then the queue is a symptom: paging is what keeps the CPUs busy.
    let is_paging = thrashes(case) || at_least(case.paging_cpu_ns(), 50, case.time(Cause::OnCpu));
    (at_least(plain, 30, usage.working_ns()) && waits_are_long && !is_paging).then_some(plain)
}

pub fn starved_words(case: &Case) -> Words {
    let (usage, queued) = (case.usage, case.time(Cause::RunQueue));
    let holders = case.window.ranked(&case.process.preempted_by);
    let (why, advice) = if let Some(limit) = case
        .window
        .cpu_limit_of(case.process)
        .filter(|_| is_throttled(case))
    {
        (
            format!("Its cgroup's quota of {:.2} CPUs throttled it for {}.", limit.quota_cpus, nanos(limit.throttled_ns)),
            "Raise the quota, as with `systemctl set-property UNIT CPUQuota=200%`, or run fewer threads.".to_owned(),
        )
    } else if at_least(
        usage.holder_ns[Holder::SameProcess],
        50,
        usage.holder_ns.total(),
    ) {
        (
            format!(
                "Its own threads had the CPU for {} of that, on a host with {} CPUs.",
                percent(usage.holder_ns[Holder::SameProcess], usage.holder_ns.total()),
                case.window.host.cpus
            ),
            "Run no more busy threads than the CPUs that it may use; `taskset -cp PID` lists those.".to_owned(),
        )
    } else {
        let why = match holders.first() {
            Some((Some(holder), ns)) => format!(
                "{} had the CPU for {} of that.",
                label(holder),
                percent(*ns, queued)
            ),
            _ => "Other processes had the CPU.".to_owned(),
        };
        (
            why,
            "Move the other work away, or lower its priority: `renice -n 10 -p PID`.".to_owned(),
        )
    };
    Words {
        summary: format!(
            "{} is short of CPU: its threads are ready to run, but wait their turn.",
            case.who()
        ),
        evidence: format!(
            "They were queued for {} and ran for {}. {why}",
            nanos(queued),
            nanos(case.time(Cause::OnCpu))
        ),
        advice,
    }
}
