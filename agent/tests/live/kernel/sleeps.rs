//! Each kind of sleep is given its own cause, for as long as it lasted.

use std::fs;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use pagestall_testkit::cast::{Cast, Scene};
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{active_seconds, near, timing, window_edges, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, env, serial};

/// Processes with a thread that blocked before the window, and the cause that it belongs under.
const BLOCKED: [(&str, &str); 5] = [
    ("futex", "futex"),
    ("pipe", "idle"),
    ("ring", "io_uring"),
    ("flock", "kernel_lock"),
    ("userfault", "anon_fault"),
];

static SCENE: LazyLock<Scene> = LazyLock::new(|| {
    let _turn = serial();
    let scratch = Scratch::new();
    let tight = Cgroup::memory(None);
    let on_disk = |name, words| (name, Workload::new(words).arg(scratch.cold_file(name, 16)));
    let blocked = BLOCKED.map(|(name, _)| (name, Workload::new("block --on").arg(name)));
    let cast = Cast::new(blocked.into_iter().chain([
        ("served-late", Workload::new("userfault")),
        on_disk("faulter", "scan --advice random --chill --seconds 0.7"),
        on_disk("direct", "read --direct --seconds 0.7"),
        on_disk("ring-reader", "read --direct --ring --seconds 0.7"),
        ("inode-lock", Workload::new("inode-lock --seconds 0.7")),
        ("map-lock", Workload::new("map-lock --seconds 0.7")),
        ("reclaimer", reclaimer(&tight, &scratch)),
    ]));
    if tight.is_v2() {
        let used = fs::read_to_string(tight.directory().join("memory.current")).unwrap();
        let high = used.trim().parse::<u64>().unwrap() + 61 * MIB;
        fs::write(tight.directory().join("memory.high"), high.to_string()).unwrap();
    } else {
        tight.limit_memory(16 * MIB);
    }
    cast.play(|cast| {
        let start = Instant::now();
        for name in ["served-late", "faulter", "direct", "ring-reader"] {
            cast.run(&[name]);
        }
        for name in ["inode-lock", "map-lock", "reclaimer"] {
            cast.run(&[name]);
        }
        // The window's length is an input here: its edges must be a small part of it.
        sleep(Duration::from_secs(5).saturating_sub(start.elapsed()));
    })
});

/// Under v2 it is punished for passing memory.high; under v1 its reclaim waits for writeback.
fn reclaimer(cgroup: &Cgroup, scratch: &Scratch) -> Workload {
    let workload = if cgroup.is_v2() {
        // Or the punishment would go on after the run, while it reports.
        Workload::new("hog --mib 64 --release")
    } else {
        // About a second, since steal time is known only to the tick.
        Workload::new("write --mib 1024").arg(scratch.join("dirty"))
    };
    workload.inside(cgroup)
}

#[test]
fn causes_add_up() {
    SCENE.is_sound();
    assert_eq!(SCENE.strangers, 0);
}

#[test]
fn a_wait_that_spans_the_window_fills_it() {
    let window = SCENE.report.number("window_seconds");
    near("window", window, SCENE.seconds, timing(5.0));
    for (name, cause) in BLOCKED {
        let blocked = SCENE.threads(name, "blocked");
        near(
            cause,
            blocked.number(&format!("seconds.{cause}")),
            window,
            window_edges(),
        );
        let both_threads = SCENE.process(name).number("thread_seconds");
        near("thread time", both_threads, 2.0 * window, window_edges());
    }
}

#[test]
fn an_open_futex_wait_is_parked() {
    let process = SCENE.process("futex");
    for figure in ["futex_behind.pending", "parked_seconds"] {
        near(
            figure,
            process.number(figure),
            process.number("seconds.futex"),
            0.5,
        );
    }
}

#[test]
fn a_ring_waiting_on_a_pipe_is_no_disk_time() {
    let process = SCENE.process("ring");
    assert_eq!(process.number("seconds.disk_io"), 0.0);
    assert_eq!(process.number("block_io.read_bytes"), 0.0);
}

/// All the sleep of `name`'s one working thread is under `cause`, to 5% of the run.
fn slept_in(name: &str, cause: &str) {
    let got = SCENE.process(name).number(&format!("seconds.{cause}"));
    assert!(got > 0.0, "{name} has no {cause}");
    SCENE.slept_for(name, got);
}

#[test]
fn major_faults_sleep_in_file_fault() {
    slept_in("faulter", "file_fault");
    let process = SCENE.process("faulter");
    let waited = process.number("seconds.file_fault");
    within(
        "disk_io",
        process.number("seconds.disk_io"),
        ..=0.02 * waited,
    );
    near(
        "histogram",
        process.number("fault_wait_latency.seconds"),
        waited,
        2.0,
    );
    let waits = process.number("waits.file_fault");
    near(
        "histogram",
        process.number("fault_wait_latency.count"),
        waits,
        2.0,
    );
}

#[test]
fn direct_reads_sleep_in_disk_io() {
    slept_in("direct", "disk_io");
    assert_eq!(SCENE.process("direct").number("seconds.file_fault"), 0.0);
}

#[test]
fn ring_reads_sleep_in_io_uring() {
    slept_in("ring-reader", "io_uring");
}

#[test]
fn a_fault_served_late_sleeps_in_anon_fault() {
    let process = SCENE.process("served-late");
    let (at_least, at_most) = (
        20.0 * 0.020,
        SCENE.truth("served-late").number("fault_seconds"),
    );
    within(
        "anon_fault",
        process.number("seconds.anon_fault"),
        at_least * 0.98..=at_most,
    );
    assert_eq!(process.number("waits.anon_fault"), 20.0);
    assert_eq!(process.number("seconds.file_fault"), 0.0);
}

/// The share of the sleep of a group of threads, which never idle, that is under `cause`.
fn share_of_sleep(name: &str, threads: &str, cause: &str) -> f64 {
    let threads = SCENE.threads(name, threads);
    let awake = threads.number("seconds.on_cpu") + threads.number("seconds.run_queue");
    threads.number(&format!("seconds.{cause}")) / (threads.number("thread_seconds") - awake)
}

#[test]
fn writers_of_one_file_sleep_in_kernel_lock() {
    let share = share_of_sleep("inode-lock", "writer", "kernel_lock");
    within("kernel_lock's share", share, 0.9..);
}

#[test]
fn mappers_sleep_in_mmap_lock() {
    let share = share_of_sleep("map-lock", "mapper", "mmap_lock");
    within("mmap_lock's share", share, 0.9..);
}

#[test]
fn a_memory_limit_sleeps_in_reclaim() {
    let process = SCENE.process("reclaimer");
    slept_in("reclaimer", "reclaim");
    let active = SCENE.asleep("reclaimer") + SCENE.awake("reclaimer");
    near("active time", active_seconds(&process), active, timing(5.0));
}

#[test]
fn the_kernel_is_described() {
    let host = |key: &str| SCENE.report.at(&format!("host.{key}"));
    assert_eq!(host("per_vma_locks"), env::kernel_has("lock_vma_under_rcu"));
    let memory = pagestall_testkit::cgroup::counter("/proc/meminfo", "MemTotal:") * 1024.0;
    assert_eq!(host("memory_bytes").as_f64(), Some(memory));
}
