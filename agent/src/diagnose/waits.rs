//! Rules about waiting: for other threads, for storage, and for a CPU.

use super::case::{Case, at_least, label, lacks};
use super::faults::thrashes;
use super::rule::{Rule, Words};
use super::{Figures, Reason};
use crate::model::{Cause, Counter, Direction, Figure, Holder, Queued};

pub const CONVOY: Rule = Rule::new(convoy, convoy_words);
pub const MMAP_LOCK: Rule = Rule::new(mmap_lock, mmap_lock_words);
pub const EXECUTOR: Rule = Rule::new(executor, executor_words);
pub const DIRTY: Rule = Rule::new(dirty, dirty_words);
pub const STARVED: Rule = Rule::new(starved, starved_words);

pub const DISK: Rule = Rule {
    blind: |case| {
        case.takes(case.time(Cause::DiskIo) + case.time(Cause::IoUring), 40)?;
        lacks(case.window, &[Figure::BlockLatency])
    },
    ..Rule::new(disk, disk_words)
};

fn behind_faults_ns(case: &Case) -> u64 {
    case.usage[Counter::ConvoyNs].min(case.usage.active_in(Cause::Futex))
}

fn convoy(case: &Case) -> Option<u64> {
    let (usage, lost) = (case.usage, behind_faults_ns(case));
    let repeated =
        case.process.convoy_threads >= 2 && case.sizeable(usage[Counter::ConvoyWaits] >= 20);
    // In thrash every thread faults, so some waiting behind faults is only a symptom.
    let least = if thrashes(case) { 50 } else { 15 };
    (repeated && at_least(lost, least, usage.active_ns())).then_some(lost)
}

fn convoy_words(case: &Case, figures: &mut Figures) -> Words {
    let lost = behind_faults_ns(case);
    Words {
        reason: None,
        subject: None,
        summary: format!(
            "Threads of {} queue up behind one that is asleep in a page fault.",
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
    }
}

fn mmap_lock(case: &Case) -> Option<u64> {
    case.takes(case.time(Cause::MmapLock), 15)
}

fn mmap_lock_words(case: &Case, figures: &mut Figures) -> Words {
    let kernel = if case.window.host.per_vma_locks {
        "This kernel has per-VMA locks, so mostly mmap, munmap and mprotect wait."
    } else {
        "This kernel has no per-VMA locks, so every fault waits for any mmap or munmap."
    };
    Words {
        reason: None,
        subject: None,
        summary: format!(
            "Threads of {} contend for the lock on their address space.",
            case.who()
        ),
        evidence: format!(
            "They slept on it {} times, for {}: {} of their working time. {kernel}",
            figures.count("waits", case.usage.waits[Cause::MmapLock]),
            figures.nanos("waited_seconds", case.time(Cause::MmapLock)),
            figures.share(
                "working_share",
                case.time(Cause::MmapLock),
                case.usage.working_ns()
            )
        ),
        advice: format!(
            "Map once and keep the mappings; {} shows who maps and unmaps.",
            case.flame_graph()
        ),
    }
}

fn executor(case: &Case) -> Option<u64> {
    let blocked = case.usage.executor_blocked_ns;
    (at_least(blocked, 10, case.usage.executor_ns)
        || at_least(blocked, 25, case.window.duration_ns))
    .then_some(blocked)
}

fn executor_words(case: &Case, figures: &mut Figures) -> Words {
    let usage = case.usage;
    Words {
        reason: None,
        subject: None,
        summary: format!("The async workers of {} block on storage, and so hold up every task queued on them.", case.who()),
        evidence: format!(
            "Threads that run an event loop slept {} in disk I/O and faults: {} of their time.{}",
            figures.nanos("blocked_seconds", usage.executor_blocked_ns),
            figures.share("blocked_share", usage.executor_blocked_ns, usage.executor_ns),
            case.disk_note(figures)
        ),
        advice: "Move file access to spawn_blocking, or to io_uring; `pagestall ab --readers tokio-fs,uring-tokio` compares the two."
            .to_owned(),
    }
}

fn dirty(case: &Case) -> Option<u64> {
    case.takes(case.time(Cause::DirtyThrottle), 10)
}

fn dirty_words(case: &Case, figures: &mut Figures) -> Words {
    let held = case.time(Cause::DirtyThrottle);
    let mut evidence = format!(
        "It was paused {} times, for {}: {} of its working time.",
        figures.count("waits", case.usage.waits[Cause::DirtyThrottle]),
        figures.nanos("waited_seconds", held),
        figures.share("working_share", held, case.usage.working_ns()),
    );
    if case.window.sources.has(Figure::BlockBytes) {
        let written = figures.bytes("writeback_bytes", case.window.writeback_bytes());
        evidence += &format!(" The kernel's flushers wrote {written}.");
    }
    Words {
        reason: None,
        subject: None,
        summary: format!("{} dirties pages faster than they can be written, so the kernel holds it back.", case.who()),
        evidence,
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

fn disk(case: &Case) -> Option<u64> {
    case.takes(storage_ns(case), 40).filter(|_| !thrashes(case))
}

fn in_flight_note(case: &Case, figures: &mut Figures) -> String {
    if !case.window.sources.has(Figure::BlockLatency) {
        return String::new();
    }
    let in_flight = case.per_second(case.usage.block_latency.sum_ns) / 1e9;
    let in_flight = figures.real("requests_in_flight", in_flight, 1);
    format!(", with {in_flight} requests in flight on average")
}

fn remote_words(case: &Case, figures: &mut Figures) -> Words {
    let (usage, mounts) = (case.usage, case.process.remote_ns.iter());
    let mount = mounts
        .max_by_key(|(_, ns)| **ns)
        .map(|(mount, _)| mount.clone());
    let place = mount.as_ref().map(|mount| format!(" at {mount}"));
    Words {
        reason: Some(Reason::Remote),
        subject: mount,
        summary: format!(
            "{} mostly waits for storage: a FUSE or network file system{}.",
            case.who(),
            place.unwrap_or_default()
        ),
        evidence: format!(
            "Its threads waited {} for that file system's server, {} of their working time.",
            figures.nanos("waited_seconds", usage[Counter::RemoteNs]),
            figures.share("working_share", usage[Counter::RemoteNs], usage.working_ns()),
        ),
        advice: "Look at the server or FUSE daemon behind that mount, or keep a copy of the data on a local disk."
            .to_owned(),
    }
}

fn disk_words(case: &Case, figures: &mut Figures) -> Words {
    let usage = case.usage;
    if at_least(usage[Counter::RemoteNs], 50, storage_ns(case)) {
        return remote_words(case, figures);
    }
    let writes = usage.block_bytes[Direction::Write] > usage.block_bytes[Direction::Read];
    Words {
        reason: None,
        subject: None,
        summary: format!("{} mostly waits for storage.", case.who()),
        evidence: format!(
            "Its threads waited {} for I/O, {} of their working time{}.{}",
            figures.nanos("waited_seconds", storage_ns(case)),
            figures.share("working_share", storage_ns(case), usage.working_ns()),
            in_flight_note(case, figures),
            case.disk_note(figures)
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

fn starved(case: &Case) -> Option<u64> {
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
    let waits_are_long = queued / 200_000 >= usage.voluntary_switches + usage.involuntary_switches;
    // Then the queue is a symptom: paging is what keeps the CPUs busy.
    let is_paging = thrashes(case) || at_least(case.paging_cpu_ns(), 50, case.time(Cause::OnCpu));
    (at_least(plain, 30, usage.working_ns()) && waits_are_long && !is_paging).then_some(plain)
}

fn starved_words(case: &Case, figures: &mut Figures) -> Words {
    let (held, queued) = (&case.usage.holder_ns, case.time(Cause::RunQueue));
    let mut evidence = format!(
        "They were queued for {} and ran for {}. ",
        figures.nanos("queued_seconds", queued),
        figures.nanos("on_cpu_seconds", case.time(Cause::OnCpu))
    );
    let quota = case.window.cpu_limit_of(case.process);
    let (reason, subject, advice) = if let Some(limit) = quota.filter(|_| is_throttled(case)) {
        evidence += &format!(
            "Its cgroup's quota of {} CPUs throttled it for {}.",
            figures.real("quota_cpus", limit.quota_cpus, 2),
            figures.nanos("throttled_seconds", limit.throttled_ns)
        );
        let advice = "Raise the quota, as with `systemctl set-property UNIT CPUQuota=200%`, or run fewer threads.";
        (Reason::Quota, case.process.cpu_cgroup.clone(), advice)
    } else if at_least(held[Holder::SameProcess], 50, held.total()) {
        evidence += &format!(
            "Its own threads had the CPU for {} of that, on a host with {} CPUs.",
            figures.share("own_share", held[Holder::SameProcess], held.total()),
            figures.count("cpus", case.window.host.cpus.into())
        );
        let advice = "Run no more busy threads than the CPUs that it may use; `taskset -cp PID` lists those.";
        (Reason::Oversubscribed, None, advice)
    } else {
        evidence += &match case.window.ranked(&case.process.preempted_by).first() {
            Some((Some(holder), ns)) => {
                let share = figures.share("neighbour_share", *ns, queued);
                format!("{} had the CPU for {share} of that.", label(holder))
            }
            _ => "Other processes had the CPU.".to_owned(),
        };
        let advice = "Move the other work away, or lower its priority: `renice -n 10 -p PID`.";
        (Reason::Neighbour, None, advice)
    };
    Words {
        reason: Some(reason),
        subject,
        summary: format!(
            "{} is short of CPU: its threads are ready to run, but wait their turn.",
            case.who()
        ),
        evidence,
        advice: advice.to_owned(),
    }
}
