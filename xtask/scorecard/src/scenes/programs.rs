//! Small programs, each modelled on a kind of incident.

use std::fs;

use pagestall_scenes::{Place, Saved};
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::mentions;
use pagestall_testkit::workload::Workload;

use super::readahead;
use super::speed::{accounts, either, four, speed, speed_of};
use crate::fault::{Fault, Play, Remedy, Variant};

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "programs/log-pipe",
        play: |play| either(play, "log", "--reader-ms 50", ""),
        first: "blocked_output (pipe)",
        subject: "pipe:[",
        says: &["reader (pid", "behind them", "log_line"],
        remedy: Remedy::Control("read faster"),
        also: blames_the_reader,
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/log-socket",
        play: |play| either(play, "log --socket", "--reader-ms 5", ""),
        first: "blocked_output (socket)",
        subject: "socket:[",
        says: &["reader (pid", "behind them", "log_line"],
        remedy: Remedy::Control("read faster"),
        also: blames_the_reader,
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/log-polled",
        play: |play| either(play, "log --poll", "--reader-ms 50", ""),
        first: "blocked_output (pipe)",
        says: &["reader (pid", "behind them", "log_line"],
        remedy: Remedy::Control("read faster"),
        also: blames_the_reader,
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/append",
        play: append,
        first: "lock_contention (inode)",
        subject: "/append/0",
        control_may_have: &["disk_bound (device)", "cpu_starved"],
        remedy: Remedy::Control("a file of its own"),
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/flock",
        play: flock,
        first: "lock_contention (file_lock)",
        subject: "/lock",
        says: &["held by engine (pid", "mostly asleep", "take_turn"],
        remedy: Remedy::Control("Release the lock"),
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/retry",
        play: retry,
        first: "lock_contention (retry)",
        subject: "/lock",
        remedy: Remedy::Own("F_SETLKW"),
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/mutex-asleep",
        play: |play| sleeps_while_holding(play, "held rust --threads 4"),
        first: "lock_contention (mutex)",
        subject: "0x",
        says: &["mostly asleep"],
        remedy: Remedy::Control("Do less while holding"),
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/semaphore",
        play: |play| sleeps_while_holding(play, "held semaphore --threads 4"),
        first: "lock_contention (mutex)",
        subject: "semaphore set",
        remedy: Remedy::Control("Do less while holding"),
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/spin-lock",
        play: spin_lock,
        first: "lock_contention (mutex)",
        says: &["spun", "take_turn"],
        remedy: Remedy::Control("Do less while holding"),
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/huge-pages",
        play: |play| either(play, "arena", "--huge", ""),
        first: "anon_fault_storm (huge_pages)",
        subject: "transparent_hugepage/enabled",
        remedy: Remedy::Control("MADV_NOHUGEPAGE"),
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/copy-on-write",
        play: |play| either(play, "rewrite", "--fork", ""),
        first: "anon_fault_storm (copy_on_write)",
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/io-limit",
        play: io_limit,
        first: "disk_bound (io_limit)",
        subject: "/pagestall-test-",
        says: &["100 reads a second", "iops"],
        control_may_have: &["disk_bound (device)"],
        remedy: Remedy::Control("Raise or remove"),
        also: |faulty, _| {
            assert!(!faulty.text.contains("Sync") && !faulty.text.contains("more requests"));
        },
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/disk-neighbour",
        play: disk_neighbour,
        first: "disk_bound (device)",
        subject: "/data",
        says: &["behind backup (pid", "fills the disk's queue"],
        control_may_have: &["disk_bound (device)"],
        remedy: Remedy::Control("move it to another disk"),
        also: |_, control| {
            let findings = control.report.list("findings");
            assert!(findings.iter().all(|it| it.at("culprit").is_null()));
        },
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/no-readahead",
        play: no_readahead,
        first: "cold_file_faults (no_readahead)",
        subject: "/data",
        says: &["mapped with MADV_RANDOM"],
        control_may_have: &["cold_file_faults"],
        remedy: Remedy::Control("MADV_SEQUENTIAL"),
        also: |_, control| assert!(!control.text.contains("no_readahead")),
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/readahead",
        play: readahead::lookups,
        first: "page_cache_thrash (readahead)",
        subject: "/data",
        says: &["Lower read_ahead_kb on loop", "from 4096"],
        // It fills its cache in the first moments.
        control_may_have: &["cold_file_faults", "read_amplification"],
        remedy: Remedy::Own("read_ahead_kb"),
        also: |faulty, _| {
            let advice = faulty.report.text("findings.0.advice");
            assert!(advice.starts_with("Lower read_ahead_kb"));
        },
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/shared-memory",
        play: shared_memory,
        first: "page_cache_thrash (shared_memory)",
        subject: "/data",
        says: &["tmpfs take 100 MiB"],
        control_may_have: &["cold_file_faults"],
        remedy: Remedy::Control("Free some"),
        also: |faulty, _| mentions(&faulty.text, &["shared 100 MiB"]),
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/rare-quota",
        play: rare_quota,
        first: "cpu_starved (quota)",
        subject: "/pagestall-test-",
        remedy: Remedy::Control("Raise or remove the quota"),
        ..Fault::DEFAULT
    },
    Fault {
        name: "programs/guest-memory-high",
        place: Place::Guest,
        play: memory_high,
        first: "memory_throttled",
        subject: "/pagestall-test-",
        says: &["`memory.high` of 8.0 MiB"],
        // Emulated faults are slow.
        control_may_have: &["anon_fault_storm"],
        remedy: Remedy::Control("Raise `memory.high`"),
        ..Fault::DEFAULT
    },
];

fn blames_the_reader(faulty: &Saved, _: &Saved) {
    assert_eq!(faulty.report.text("findings.0.culprit.name"), "reader");
}

fn sleeps_while_holding(play: &Play, words: &str) -> f64 {
    either(
        play,
        words,
        "--inside-micros 2000 --outside-micros 100",
        "--outside-micros 2100",
    )
}

/// The workload computes in steps of tens of microseconds, so these times must be much longer.
fn spin_lock(play: &Play) -> f64 {
    either(
        play,
        "held spin --threads 2",
        "--inside-micros 3800 --outside-micros 200",
        "--inside-micros 1 --outside-micros 3999",
    )
}

fn append(play: &Play) -> f64 {
    let words = play.pick("append", "append --apart");
    speed(play, [Workload::new(words).arg(play.path())])
}

fn flock(play: &Play) -> f64 {
    let place = play.pick("inside", "outside");
    four(play, &format!("held flock --{place}-micros 5000"))
}

fn retry(play: &Play) -> f64 {
    let how = match play.variant {
        Variant::Faulty => "retry --retry-micros 100000",
        Variant::Control => "retry --retry-micros 100",
        Variant::Advised(_) => "fcntl",
    };
    four(
        play,
        &format!("held {how} --inside-micros 500 --outside-micros 3000"),
    )
}

fn io_limit(play: &Play) -> f64 {
    let cgroup = Cgroup::reads(play.pick(100, 1 << 30), play.path());
    let read = Workload::new("read --direct --block-kib 4").arg(play.cold_file("data", 16));
    speed_of("reads", play, [read.inside(&cgroup)])
}

fn disk_neighbour(play: &Play) -> f64 {
    let backup =
        Workload::new("read --direct --block-kib 32768").arg(play.cold_file("archive", 256));
    let _backup = (play.is_faulty()).then(|| backup.named("backup").start());
    let read = Workload::new("read --direct --block-kib 4 --work-micros 50");
    speed_of("reads", play, [read.arg(play.cold_file("data", 16))])
}

fn no_readahead(play: &Play) -> f64 {
    let advice = play.pick("random", "sequential");
    let scan = Workload::new(&format!("scan --passes 1 --advice {advice}"));
    speed_of("pages", play, [scan.arg(play.cold_file("data", 256))])
}

fn shared_memory(play: &Play) -> f64 {
    let (cgroup, left) = (
        Cgroup::memory(Some(128)),
        tempfile::NamedTempFile::new_in("/dev/shm").unwrap(),
    );
    let mib = play.pick(100, 1);
    Workload::new(&format!("write --mib {mib}"))
        .arg(left.path())
        .inside(&cgroup)
        .ready()
        .run();
    let scan = Workload::new("scan").arg(play.cold_file("data", 64));
    speed_of("pages", play, [scan.inside(&cgroup)])
}

fn rare_quota(play: &Play) -> f64 {
    let quota = Cgroup::cpu(play.pick(0.2, 64.0));
    let truth = accounts(play, [Workload::new("requests").inside(&quota)]).remove(0);
    truth.number("rounds") / truth.number("serving_seconds")
}

fn memory_high(play: &Play) -> f64 {
    let cgroup = Cgroup::memory(None);
    let high = play.pick("8M", "max");
    fs::write(cgroup.directory().join("memory.high"), high).unwrap();
    speed(play, [Workload::new("grow").inside(&cgroup)])
}
