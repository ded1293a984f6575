//! Small programs, each after a kind of incident.

use std::fs;
use std::process::Command;

use super::{Cure, Health, Illness};
use crate::replay::Stage;
use crate::support::cgroup::Cgroup;
use crate::support::check::mentions;
use crate::support::json::Json;
use crate::support::process::run;
use crate::support::workload::{Gated, Workload};
use crate::support::{MIB, env};

/// Each is called "engine", and runs for two seconds.
fn play(stage: &Stage, workloads: impl IntoIterator<Item = Workload>) -> Vec<Json> {
    let engines = Vec::from_iter(
        workloads
            .into_iter()
            .map(|it| it.named("engine").arg("--seconds=2").ready()),
    );
    let watching = stage.attribute().pids(&engines).watch();
    engines.iter().for_each(Gated::go);
    let truths = engines.iter().map(Gated::truth).collect();
    watching.stop();
    truths
}

/// Of the count `key`, for each second.
fn speed_of(key: &str, stage: &Stage, workloads: impl IntoIterator<Item = Workload>) -> f64 {
    play(stage, workloads)
        .iter()
        .map(|it| it.number(key) / it.number("seconds"))
        .sum()
}

fn speed(stage: &Stage, workloads: impl IntoIterator<Item = Workload>) -> f64 {
    speed_of("rounds", stage, workloads)
}

/// One workload, by its words when sick and when not.
fn either(
    words: &'static str,
    sick: &'static str,
    healthy: &'static str,
) -> impl Fn(&Stage, Health) -> f64 {
    move |stage, health| {
        let more = if health == Health::Sick {
            sick
        } else {
            healthy
        };
        speed(stage, [Workload::new(&format!("{words} {more}"))])
    }
}

#[test]
fn a_slow_reader_of_a_log() {
    let illness = |name, first, subject| Illness {
        name,
        first,
        subject,
        says: &["reader (pid", "behind them", "log_line"],
        cure: Cure::Twin("read faster"),
        ..Illness::default()
    };
    let pipe = illness("log-pipe", "blocked_output (pipe)", "pipe:[").score(either(
        "log",
        "--reader-ms 50",
        "",
    ));
    let socket = illness("log-socket", "blocked_output (socket)", "socket:[");
    let socket = socket.score(either("log --socket", "--reader-ms 5", ""));
    let polled = illness("log-polled", "blocked_output (pipe)", "").score(either(
        "log --poll",
        "--reader-ms 50",
        "",
    ));
    for scored in [pipe, socket, polled] {
        assert_eq!(
            scored
                .expect_right()
                .sick
                .report
                .text("findings.0.culprit.name"),
            "reader"
        );
    }
}

#[test]
fn threads_that_append_to_one_file() {
    let illness = Illness {
        name: "append",
        first: "lock_contention (inode)",
        subject: "/append/0",
        twin_may_have: &["disk_bound (device)", "cpu_starved"],
        cure: Cure::Twin("a file of its own"),
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let words = if health == Health::Sick {
            "append"
        } else {
            "append --apart"
        };
        speed(stage, [Workload::new(words).arg(stage.path())])
    };
    illness.score(play).expect_right();
}

fn four(stage: &Stage, words: &str) -> f64 {
    speed(
        stage,
        [(); 4].map(|()| Workload::new(words).arg(stage.join("lock"))),
    )
}

#[test]
fn a_file_lock_that_is_kept_through_a_wait() {
    let illness = Illness {
        name: "flock",
        first: "lock_contention (file_lock)",
        subject: "/lock",
        says: &["held by engine (pid", "mostly asleep", "take_turn"],
        cure: Cure::Twin("Let go of the lock"),
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let place = if health == Health::Sick {
            "inside"
        } else {
            "outside"
        };
        four(stage, &format!("held flock --{place}-micros 5000"))
    };
    illness.score(play).expect_right();
}

#[test]
fn long_sleeps_between_tries_at_a_lock() {
    let illness = Illness {
        name: "retry",
        first: "lock_contention (retry)",
        subject: "/lock",
        cure: Cure::Own("F_SETLKW"),
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let how = match health {
            Health::Sick => "retry --retry-micros 100000",
            Health::Healthy => "retry --retry-micros 100",
            Health::Cured(_) => "fcntl",
        };
        four(
            stage,
            &format!("held {how} --inside-micros 500 --outside-micros 3000"),
        )
    };
    illness.score(play).expect_right();
}

#[test]
fn locks_between_threads() {
    let illness = |name, subject, says| Illness {
        name,
        first: "lock_contention (mutex)",
        subject,
        says,
        cure: Cure::Twin("Do less while holding"),
        ..Illness::default()
    };
    let (sick, healthy) = (
        "--inside-micros 2000 --outside-micros 100",
        "--outside-micros 2100",
    );
    let scored = [
        illness("mutex-asleep", "0x", &["mostly asleep"]).score(either(
            "held rust --threads 4",
            sick,
            healthy,
        )),
        illness("semaphore", "semaphore set", &[]).score(either(
            "held semaphore --threads 4",
            sick,
            healthy,
        )),
        // It computes in steps of tens of microseconds, which must be small beside these.
        illness("spin-lock", "", &["spun", "take_turn"]).score(either(
            "held spin --threads 2",
            "--inside-micros 3800 --outside-micros 200",
            "--inside-micros 1 --outside-micros 3999",
        )),
    ];
    scored.into_iter().for_each(|it| _ = it.expect_right());
}

#[test]
fn huge_pages_that_are_barely_touched() {
    let illness = Illness {
        name: "huge-pages",
        first: "anon_fault_storm (huge_pages)",
        subject: "transparent_hugepage/enabled",
        cure: Cure::Twin("MADV_NOHUGEPAGE"),
        ..Illness::default()
    };
    illness.score(either("arena", "--huge", "")).expect_right();
}

#[test]
fn a_heap_that_is_rewritten_after_each_fork() {
    let illness = Illness {
        name: "copy-on-write",
        first: "anon_fault_storm (copy_on_write)",
        ..Illness::default()
    };
    illness
        .score(either("rewrite", "--fork", ""))
        .expect_right();
}

#[test]
fn lookups_under_a_limit_on_reads() {
    let illness = Illness {
        name: "io-limit",
        first: "disk_bound (io_limit)",
        subject: "/pagestall-test-",
        says: &["100 reads a second", "iops"],
        twin_may_have: &["disk_bound (device)"],
        cure: Cure::Twin("Raise or remove"),
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let cgroup = Cgroup::reads(
            if health == Health::Sick { 100 } else { 1 << 30 },
            stage.path(),
        );
        let read = Workload::new("read --direct --block-kib 4").arg(stage.cold_file("data", 16));
        speed_of("reads", stage, [read.inside(&cgroup)])
    };
    let scored = illness.score(play).expect_right();
    assert!(!scored.sick.text.contains("Sync") && !scored.sick.text.contains("more requests"));
}

#[test]
fn a_neighbour_that_fills_the_disks_queue() {
    let illness = Illness {
        name: "disk-neighbour",
        first: "disk_bound (device)",
        subject: "/data",
        says: &["whose queue backup (pid"],
        twin_may_have: &["disk_bound (device)"],
        cure: Cure::Twin("move it to another disk"),
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let backup =
            Workload::new("read --direct --block-kib 32768").arg(stage.cold_file("archive", 256));
        let _backup = (health == Health::Sick).then(|| backup.named("backup").start());
        let read = Workload::new("read --direct --block-kib 4 --work-micros 50");
        speed_of("reads", stage, [read.arg(stage.cold_file("data", 16))])
    };
    assert!(
        illness
            .score(play)
            .expect_right()
            .healthy
            .report
            .list("findings")
            .iter()
            .all(|it| it.at("culprit").is_null())
    );
}

#[test]
fn a_scan_in_order_through_a_random_mapping() {
    let illness = Illness {
        name: "no-readahead",
        first: "cold_file_faults (no_readahead)",
        subject: "/data",
        says: &["mapped with MADV_RANDOM"],
        twin_may_have: &["cold_file_faults"],
        cure: Cure::Twin("MADV_SEQUENTIAL"),
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let advice = if health == Health::Sick {
            "random"
        } else {
            "sequential"
        };
        let scan = Workload::new(&format!("scan --passes 1 --advice {advice}"));
        speed_of("pages", stage, [scan.arg(stage.cold_file("data", 256))])
    };
    assert!(
        !illness
            .score(play)
            .expect_right()
            .healthy
            .text
            .contains("no_readahead")
    );
}

/// Detached, and given its readahead back, when dropped.
struct Loop {
    device: String,
    read_ahead: String,
}

impl Loop {
    fn setting(&self) -> String {
        format!(
            "/sys/block/{}/queue/read_ahead_kb",
            self.device.trim_start_matches("/dev/")
        )
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        _ = fs::write(self.setting(), &self.read_ahead);
        _ = Command::new("losetup")
            .args(["--detach", &self.device])
            .status();
    }
}

#[test]
fn lookups_on_a_device_that_reads_far_ahead() {
    let illness = Illness {
        name: "readahead",
        first: "page_cache_thrash (readahead)",
        subject: "/data",
        says: &["Lower read_ahead_kb on loop", "from 4096"],
        // It fills its cache in the first moments.
        twin_may_have: &["cold_file_faults", "read_amplification"],
        cure: Cure::Own("read_ahead_kb"),
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let (files, image) = (stage.join("files"), stage.sparse_file("image", 600));
        fs::create_dir(&files).unwrap();
        fs::write(files.join("data"), vec![1; 512 * MIB as usize]).unwrap();
        run(Command::new("mkfs.ext4")
            .args(["-q", "-O", "^has_journal", "-d"])
            .args([&files, &image]))
        .expect_code(0);
        let made = run(Command::new("losetup")
            .args(["--find", "--show", "--direct-io=on"])
            .arg(image));
        let mut disk = Loop {
            device: made.expect_code(0).stdout.trim().to_owned(),
            read_ahead: String::new(),
        };
        disk.read_ahead = fs::read_to_string(disk.setting()).unwrap();
        fs::write(
            disk.setting(),
            if health == Health::Healthy {
                "16"
            } else {
                "4096"
            },
        )
        .unwrap();
        if let Health::Cured(advice) = health {
            // Only ever for the device that this test has made.
            let command = advice
                .split('`')
                .nth(1)
                .filter(|it| it.ends_with(&disk.setting()));
            run(Command::new("sh").args(["-c", command.unwrap()])).expect_code(0);
        }
        let cgroup = Cgroup::memory(Some(128));
        let mounted = Workload::under(Command::new("unshare"), "--mount sh -c");
        let mounted = mounted
            .arg(r#"mount "$0" "$1" && shift && exec "$@""#)
            .arg(&disk.device)
            .arg(&files);
        let lookups = mounted.arg(env::workload()).arg("lookups").arg("--mib=8");
        speed(stage, [lookups.arg(files.join("data")).inside(&cgroup)])
    };
    let scored = illness.score(play).expect_right();
    assert!(
        scored
            .sick
            .report
            .text("findings.0.advice")
            .starts_with("Lower read_ahead_kb")
    );
}

#[test]
fn shared_memory_that_an_ended_process_left() {
    let illness = Illness {
        name: "shared-memory",
        first: "page_cache_thrash (shared_memory)",
        subject: "/data",
        says: &["tmpfs take 100 MiB"],
        twin_may_have: &["cold_file_faults"],
        cure: Cure::Twin("Free some"),
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let (cgroup, left) = (
            Cgroup::memory(Some(128)),
            tempfile::NamedTempFile::new_in("/dev/shm").unwrap(),
        );
        let mib = if health == Health::Sick { 100 } else { 1 };
        Workload::new(&format!("write --mib {mib}"))
            .arg(left.path())
            .inside(&cgroup)
            .ready()
            .run();
        let scan = Workload::new("scan").arg(stage.cold_file("data", 64));
        speed_of("pages", stage, [scan.inside(&cgroup)])
    };
    mentions(
        &illness.score(play).expect_right().sick.text,
        &["shared 100 MiB"],
    );
}

#[test]
fn a_quota_that_seldom_strikes() {
    let illness = Illness {
        name: "rare-quota",
        first: "cpu_starved (quota)",
        subject: "/pagestall-test-",
        cure: Cure::Twin("Raise or remove the quota"),
        ..Illness::default()
    };
    let play = |stage: &Stage, health: Health| {
        let quota = Cgroup::cpu(if health == Health::Sick { 0.2 } else { 64.0 });
        let truth = play(stage, [Workload::new("requests").inside(&quota)]).remove(0);
        truth.number("rounds") / truth.number("serving_seconds")
    };
    illness.score(play).expect_right();
}

#[test]
fn in_a_guest_memory_past_its_high_mark() {
    let illness = Illness {
        name: "guest-memory-high",
        first: "memory_throttled",
        subject: "/pagestall-test-",
        says: &["`memory.high` of 8.0 MiB"],
        // Emulated faults are slow.
        twin_may_have: &["anon_fault_storm"],
        cure: Cure::Twin("Raise `memory.high`"),
        in_guest: true,
    };
    let play = |stage: &Stage, health: Health| {
        let cgroup = Cgroup::memory(None);
        let high = if health == Health::Sick { "8M" } else { "max" };
        fs::write(cgroup.directory().join("memory.high"), high).unwrap();
        speed(stage, [Workload::new("grow").inside(&cgroup)])
    };
    illness.score(play).expect_right();
}
