//! Time on a CPU and time waiting for one, against schedstat and getrusage.

use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cast::{Cast, Scene};
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{self, near, sum, timing, within};
use pagestall_testkit::daemon::Daemon;
use pagestall_testkit::workload::{Gated, Workload};
use pagestall_testkit::{env, procfs, serial};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};

struct Played {
    scene: Scene,
    throttled_seconds: f64,
}

static PLAYED: LazyLock<Played> = LazyLock::new(|| {
    let _turn = serial();
    let quota = Cgroup::cpu(0.25);
    let pinned = |words| {
        Workload::new(words)
            .arg("--favoured")
            .on_cpu(env::cpus()[0])
    };
    let cast = Cast::new([
        ("spinner", Workload::new("spin --seconds 0.7")),
        ("in-kernel", Workload::new("spin --in-kernel --seconds 0.7")),
        ("faulter", Workload::new("touch --seconds 0.7")),
        // Long enough to outweigh what threads queue as they exit, when schedstat cannot be read.
        ("crowded", pinned("spin --seconds 3")),
        ("crowd", pinned("spin --threads 3 --seconds 3")),
        ("ping-pong", pinned("ping-pong --seconds 0.7")),
        ("wanderer", Workload::new("nap --count 200 --micros 10000")),
        (
            "throttled",
            Workload::new("spin --seconds 1").inside(&quota),
        ),
    ]);
    let mut throttled_seconds = 0.0;
    let scene = cast.play(|cast| {
        // Not earlier: a throttling of the workload's start is booked only when its period ends.
        throttled_seconds -= quota.throttled_seconds();
        cast.run(&["spinner"]);
        cast.run(&["in-kernel"]);
        cast.run(&["faulter"]);
        cast.run(&["crowded", "crowd"]);
        cast.run(&["ping-pong"]);
        cast.run(&["throttled"]);
        run_moving(&cast["wanderer"]);
    });
    throttled_seconds += quota.throttled_seconds();
    Played {
        scene,
        throttled_seconds,
    }
});

fn scene() -> &'static Scene {
    &PLAYED.scene
}

/// Runs a workload while pushing its threads from one CPU to the next.
fn run_moving(workload: &Gated) {
    workload.go();
    for cpu in env::cpus().into_iter().cycle() {
        if workload.0.stdout.so_far().contains('{') {
            break;
        }
        let mut only = CpuSet::new();
        only.set(cpu);
        for task in std::fs::read_dir(format!("/proc/{}/task", workload.pid())).unwrap() {
            let id = task.unwrap().file_name().to_str().unwrap().parse().unwrap();
            // It may just have ended.
            _ = sched_setaffinity(Pid::from_raw(id), &only);
        }
        sleep(Duration::from_millis(17));
    }
    workload.truth();
}

#[test]
fn causes_add_up() {
    scene().is_sound();
}

#[test]
fn cpu_time_matches_schedstat() {
    for name in [
        "spinner",
        "in-kernel",
        "faulter",
        "crowded",
        "crowd",
        "throttled",
    ] {
        let on_cpu = scene().process(name).number("seconds.on_cpu");
        let by_kernel = scene().scheduled(name, "on_cpu");
        let by_kernel = check::with_steal(scene().truth(name), by_kernel, on_cpu);
        near(name, on_cpu, by_kernel, timing(5.0));
    }
}

#[test]
fn run_queue_time_matches_schedstat() {
    for name in ["crowded", "crowd"] {
        let queued = scene().process(name).number("seconds.run_queue");
        near(
            name,
            queued,
            scene().scheduled(name, "run_queue"),
            timing(5.0),
        );
    }
}

#[test]
fn a_wake_heavy_load_matches_schedstat_in_sum() {
    let (process, truth) = (scene().process("ping-pong"), scene().truth("ping-pong"));
    let runnable = process.number("seconds.on_cpu") + process.number("seconds.run_queue");
    let by_kernel = check::with_steal(truth, scene().awake("ping-pong"), runnable);
    near("ping-pong runnable", runnable, by_kernel, timing(5.0));
}

/// It has no hook at the end of a wake-up, and times these switches by the scheduler's clock.
#[test]
fn the_daemon_cuts_short_waits_where_schedstat_does() {
    let _turn = serial();
    let daemon = Daemon::start("");
    // On one CPU, where they queue for long enough to outweigh their start and end.
    let load = Workload::new("ping-pong --seconds 2 --favoured").on_cpu(env::cpus()[0]);
    let load = load.named("d-ping-pong").ready();
    let before = daemon.scrape();
    let truth = load.run();
    let after = daemon.scrape();
    let [ran, queued] = ["on_cpu", "run_queue"].map(|cause| {
        let labels = [("name", "d-ping-pong"), ("cause", cause)];
        after.rise(&before, "thread_seconds_total", &labels)
    });
    let awake = truth.number("run.on_cpu") + truth.number("run.run_queue");
    let awake = check::with_steal(&truth, awake, ran + queued);
    near("awake", ran + queued, awake, timing(5.0));
    // Emulated hand-overs are too slow for that clock, and schedstat ends a wait before the switch.
    if !env::in_guest() {
        near("queued", queued, truth.number("run.run_queue"), 5.0);
    }
}

#[test]
fn switches_match_getrusage() {
    for (name, workers) in [("ping-pong", 2.0), ("crowd", 3.0), ("wanderer", 1.0)] {
        // A thread's last switch comes after its counts have gone to its process.
        for (kind, unseen) in [("voluntary", workers), ("involuntary", 0.0)] {
            let got = scene()
                .process(name)
                .number(&format!("context_switches.{kind}"));
            let truth = scene().scheduled(name, &format!("{kind}_switches")) + unseen;
            // A worker may still be on its way out when the workload reads its counts.
            let slack = 0.01 * truth + 5.0;
            within(
                &format!("{name} {kind}"),
                got,
                truth - slack..=truth + slack,
            );
        }
    }
}

#[test]
fn sleeps_survive_moves_between_cpus() {
    // The main thread's return to its gate is one more.
    within(
        "waits",
        scene().process("wanderer").number("waits.idle"),
        200.0..=202.0,
    );
    let napper = scene().threads("wanderer", "napper");
    near("sleep", napper.number("seconds.idle"), 2.0, timing(10.0));
    let life = napper.number("thread_seconds");
    near(
        "life",
        life,
        scene().truth("wanderer").number("seconds"),
        timing(5.0),
    );
}

#[test]
fn the_preemptor_is_named() {
    let crowded = scene().process("crowded");
    let first = &crowded.list("preempted_by")[0];
    assert_eq!(first.at("pid"), scene().pid("crowd"));
    assert_eq!(first.text("name"), "crowd");
    // On one CPU, all that the one ran was time that the other waited.
    let (truth, behind) = (scene().truth("crowd"), first.number("seconds"));
    let ran = check::with_steal(truth, truth.number("run.on_cpu"), behind);
    near("behind the crowd", behind, ran, timing(25.0));
    let queued = crowded.number("seconds.run_queue");
    within(
        "all preemptors",
        sum(&crowded.list("preempted_by"), "seconds"),
        ..=queued * 1.005,
    );
    near(
        "plain",
        crowded.number("run_queue_after.plain"),
        queued,
        2.0,
    );
}

#[test]
fn a_process_is_not_its_own_preemptor() {
    let crowd = scene().process("crowd");
    assert!(
        crowd
            .find("preempted_by", "pid", scene().pid("crowd"))
            .is_none()
    );
    let ran = scene().truth("crowd").number("run.on_cpu");
    within(
        "behind itself",
        crowd.number("run_queue_behind.same_process"),
        ran..,
    );
}

#[test]
fn throttling_is_shown() {
    let process = scene().process("throttled");
    assert_eq!(process.number("cpu_limit.quota_cpus"), 0.25);
    let throttled = process.number("cpu_limit.throttled_seconds");
    near("throttled", throttled, PLAYED.throttled_seconds, 5.0);
    let queued = process.number("seconds.run_queue");
    near(
        "plain",
        process.number("run_queue_after.plain"),
        queued,
        2.0,
    );
    let runnable = process.number("seconds.on_cpu") + queued;
    near(
        "runnable",
        runnable,
        scene().truth("throttled").number("seconds"),
        timing(15.0),
    );
}

#[test]
fn cpu_time_is_split_by_where_it_went() {
    let share = |name, part: &str| {
        let process = scene().process(name);
        process.number(&format!("on_cpu_in.{part}")) / process.number("seconds.on_cpu")
    };
    within("a spinner's user code", share("spinner", "user"), 0.85..);
    within("system calls", share("in-kernel", "other_kernel"), 0.85..);
    // The rest is the trap itself, and giving the pages back.
    within("faults", share("faulter", "fault"), 0.3..);
    for name in ["spinner", "in-kernel", "faulter", "ping-pong"] {
        assert_eq!(
            share(name, "reclaim") + share(name, "page_cache_insert"),
            0.0,
            "{name}"
        );
    }
    assert!(
        scene()
            .report
            .list("estimated")
            .iter()
            .any(|figure| figure.0 == "on_cpu_in")
    );
}

#[test]
fn a_thread_that_never_switches_is_counted() {
    let _turn = serial();
    let faults = if env::in_guest() { 1_000 } else { 20_000 };
    // The kernel lends the CPU to ordinary threads once a second, which may spoil a try.
    let undisturbed = (0..8).any(|_| {
        let workload = Workload::new(&format!("touch --restless --faults {faults}"));
        let workload = workload.on_cpu(*env::cpus().last().unwrap()).ready();
        let switches = || {
            let counts = procfs::counts(workload.pid()).unwrap();
            counts["voluntary_switches"] + counts["involuntary_switches"]
        };
        // To attach or detach a function probe, the kernel needs a turn on the CPU that this holds.
        let attribute = Attribute::json().args(["--tracepoints-only"]);
        let watching = attribute.pids([&workload]).watch();
        let (before, began) = (switches(), Instant::now());
        let truth = workload.run();
        let switched = switches() > before;
        let (watched, stopping) = (began.elapsed(), Instant::now());
        let report = watching.report();
        // The last snapshot reaches the thread at some time between the window's end and this.
        let at_most = report.number("window_seconds") + stopping.elapsed().as_secs_f64();
        let process = report.entry("processes", "pid", workload.pid());
        check::adds_up(&process);
        near(
            "faults",
            check::faults(&process),
            truth.number("run.minor_faults"),
            1.0,
        );
        let (on_cpu, queued) = (
            process.number("seconds.on_cpu"),
            process.number("seconds.run_queue"),
        );
        near(
            "runnable",
            on_cpu + queued,
            process.number("thread_seconds"),
            0.5,
        );
        within("its time", on_cpu + queued, watched.as_secs_f64()..=at_most);
        within(
            "on_cpu",
            on_cpu,
            0.95 * truth.number("run.on_cpu").min(truth.number("seconds"))..,
        );
        // A snapshot that is held up spoils it too, since the window is a few hundredths of a second.
        let prompt = ((on_cpu + queued) / report.number("window_seconds") - 1.0).abs() <= 0.05;
        // A guest's window is too long to fit between two loans of the CPU.
        !switched && (env::in_guest() || prompt && process.total("context_switches") == 0.0)
    });
    assert!(
        undisturbed,
        "in every try the thread was switched out, or its time was not the window's"
    );
}
