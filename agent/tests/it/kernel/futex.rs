//! A futex wait is charged to what held up its waker.

use std::sync::LazyLock;

use crate::support::cast::{Cast, Scene};
use crate::support::check::{near, timing, window_edges, with_steal, within};
use crate::support::files::Scratch;
use crate::support::workload::Workload;
use crate::support::{env, serial};

static SCENE: LazyLock<Scene> = LazyLock::new(|| {
    let _turn = serial();
    let scratch = Scratch::new();
    let cold = |name, words| (name, Workload::new(words).arg(scratch.cold_file(name, 16)));
    let spinners = format!("spin --threads {}", 2 * env::cpus().len());
    let cast = Cast::new([
        // Long enough that one slow read, while nobody happens to wait, counts for little.
        cold("over-faults", "mutex --seconds 3 --file"),
        cold("chain", "chain --seconds 3 --file"),
        ("over-compute", Workload::new("mutex --seconds 1")),
        cold("joiner", "scan --advice random --chill --seconds 1"),
        cold(
            "parked",
            "scan --advice random --chill --seconds 1 --parked 64",
        ),
        ("timeouts", Workload::new("park --threads 4 --timeout-ms 5")),
        ("spinners", Workload::new(&spinners)),
        ("ping-pong", Workload::new("ping-pong --seconds 0.7")),
        cold("direct", "read --direct --seconds 1"),
    ]);
    cast.play(|cast| {
        for name in ["over-faults", "over-compute", "chain", "joiner", "parked"] {
            cast.run(&[name]);
        }
        // The timers of "timeouts" now interrupt spinners, and then threads inside futex calls.
        cast.beside(&["spinners"], || cast.run(&["direct"]));
        cast.run(&["ping-pong"]);
    })
});

fn behind(name: &str, cause: &str) -> f64 {
    SCENE.process(name).number(&format!("futex_behind.{cause}"))
}

fn convoy_waits(name: &str) -> f64 {
    SCENE.process(name).number("counters.convoy_waits")
}

/// Of the time that `waiters` waited, the part in which their waker slept in faults.
fn waited_for_faults(name: &str, waiters: &str) -> f64 {
    let asleep = SCENE.process(name).number("seconds.file_fault");
    SCENE.threads(name, waiters).number("seconds.futex") * asleep
        / SCENE.truth(name).number("seconds")
}

#[test]
fn causes_add_up() {
    SCENE.is_sound();
}

#[test]
fn a_mutex_held_across_faults_is_behind_file_fault() {
    let share = behind("over-faults", "file_fault") / waited_for_faults("over-faults", "contender");
    within("charged to file_fault", share, 0.8..=1.25);
    let waits = SCENE.process("over-faults").number("waits.futex");
    within(
        "waits in a convoy",
        convoy_waits("over-faults"),
        1.0..=waits,
    );
}

#[test]
fn a_mutex_held_across_computation_is_behind_on_cpu() {
    let waited = SCENE
        .threads("over-compute", "contender")
        .number("seconds.futex");
    let (running, queued) = (
        behind("over-compute", "on_cpu"),
        behind("over-compute", "run_queue"),
    );
    within(
        "charged to a runnable holder",
        (running + queued) / waited,
        0.9..=1.005,
    );
    // On a busy machine the holder is often queued instead.
    let truth = SCENE.truth("over-compute");
    let run = truth.number("seconds");
    let computed = with_steal(truth, truth.number("run.on_cpu"), run * running / waited);
    let computing = (computed / run).min(1.0);
    near(
        "charged to on_cpu",
        running,
        waited * computing,
        timing(15.0).max(20.0),
    );
    assert_eq!(behind("over-compute", "file_fault"), 0.0);
    assert_eq!(convoy_waits("over-compute"), 0.0);
}

#[test]
fn the_cause_is_passed_down_a_chain() {
    // Only the first of three waiters is woken by the thread that faults.
    let share = behind("chain", "file_fault") / waited_for_faults("chain", "waiter");
    within("charged to file_fault", share, 0.8..=1.25);
}

#[test]
fn a_join_is_parked_and_no_convoy() {
    let joined = SCENE.threads("joiner", "joiner").number("seconds.futex");
    near(
        "the join",
        joined,
        SCENE.threads("joiner", "scanner").number("thread_seconds"),
        timing(5.0),
    );
    near("behind idle", behind("joiner", "idle"), joined, 0.5);
    near(
        "parked",
        SCENE.process("joiner").number("parked_seconds"),
        joined,
        0.5,
    );
    assert_eq!(convoy_waits("joiner"), 0.0);
}

#[test]
fn parked_threads_do_not_hide_one_that_faults() {
    let parked = 64.0 * SCENE.report.number("window_seconds");
    near(
        "pending",
        behind("parked", "pending"),
        parked,
        window_edges(),
    );
    assert_eq!(SCENE.threads("parked", "parked").number("count"), 65.0);
    assert_eq!(convoy_waits("parked"), 0.0);
}

#[test]
fn a_timer_is_never_taken_for_the_thread_it_interrupted() {
    let process = SCENE.process("timeouts");
    let ended = process.number("seconds.futex") - behind("timeouts", "pending");
    assert_eq!(
        behind("timeouts", "on_cpu"),
        0.0,
        "{}",
        process.at("futex_behind")
    );
    // The four waits that were open as the window began may be unknown.
    let known = ended - behind("timeouts", "unknown");
    near("timeouts", behind("timeouts", "timeout"), known, 0.01);
    near("known", known, ended, timing(0.5));
}

#[test]
fn a_disk_interrupt_is_never_taken_for_a_spinner() {
    let process = SCENE.process("direct");
    assert!(process.number("seconds.disk_io") > 0.0);
    assert_eq!(process.total("futex_behind"), 0.0);
    // All that spinners can do is keep it from a CPU once its read is done.
    SCENE.slept_for("direct", process.number("seconds.disk_io"));
}

#[test]
fn queueing_after_a_fault_is_set_apart() {
    let woken = |name| {
        SCENE
            .process(name)
            .number("run_queue_after.woken_from_fault")
    };
    let queued = SCENE
        .threads("joiner", "scanner")
        .number("seconds.run_queue");
    assert!(woken("joiner") > 0.0);
    within("woken from a fault", woken("joiner"), ..=queued * 1.005);
    assert_eq!(woken("direct") + woken("spinners"), 0.0);
}
