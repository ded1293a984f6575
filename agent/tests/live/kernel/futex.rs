//! A futex wait is charged to what held up its waker.

use std::sync::LazyLock;

use pagestall_testkit::cast::{Cast, Scene};
use pagestall_testkit::check::{near, timing, window_edges, with_steal, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{env, serial};

static SCENE: LazyLock<Scene> = LazyLock::new(|| {
    let _turn = serial();
    let scratch = Scratch::new();
    let cold = |name, words: &str| (name, Workload::new(words).arg(scratch.cold_file(name, 16)));
    let spinners = format!("spin --threads {}", 2 * env::cpus().len());
    // A long wait is explained by interpolation, which may take hand-overs for turns or the reverse.
    // So a turn lasts twenty hand-overs, each of which can take an emulator 100 ms.
    let turns = if env::in_guest() {
        "--seconds 8 --turn-ms 2000"
    } else {
        "--seconds 2.5 --turn-ms 250"
    };
    let cast = Cast::new([
        // Long enough that one slow read, while nobody happens to wait, counts for little.
        cold("convoy", "mutex --seconds 3 --file"),
        ("contended", Workload::new("mutex --seconds 1")),
        cold("over-faults", &format!("mutex --in-step {turns} --file")),
        (
            "over-compute",
            Workload::new(&format!("mutex --in-step {turns}")),
        ),
        cold("chain", &format!("chain {turns} --file")),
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
        for name in [
            "convoy",
            "contended",
            "over-faults",
            "over-compute",
            "chain",
            "joiner",
            "parked",
        ] {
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

#[test]
fn causes_add_up() {
    SCENE.is_sound();
}

#[test]
fn a_mutex_held_across_faults_is_behind_file_fault() {
    let asleep = SCENE.process("over-faults").number("seconds.file_fault");
    let waited = SCENE.truth("over-faults").number("waiters") * asleep;
    let share = behind("over-faults", "file_fault") / waited;
    within("charged to file_fault", share, 0.8..=1.25);
    let waits = SCENE.process("convoy").number("waits.futex");
    within("waits in a convoy", convoy_waits("convoy"), 1.0..=waits);
}

#[test]
fn a_mutex_held_across_computation_is_behind_on_cpu() {
    let futex = |threads| SCENE.threads("contended", threads).number("seconds.futex");
    // Apart from its joins, the main thread may wait for the allocator's locks as it starts them.
    let starting = (futex("contended") - behind("contended", "idle")).max(0.0);
    let runnable = behind("contended", "on_cpu") + behind("contended", "run_queue");
    within(
        "charged to a runnable holder",
        runnable / (futex("contender") + starting),
        0.9..=1.005,
    );

    let truth = SCENE.truth("over-compute");
    let each = behind("over-compute", "on_cpu") / truth.number("waiters");
    // The holders also run between their turns, but no longer than the process does.
    let most = with_steal(truth, truth.number("run.on_cpu"), each);
    within(
        "charged to on_cpu",
        each,
        0.9 * truth.number("turns_on_cpu")..=1.1 * most,
    );
    assert_eq!(behind("over-compute", "file_fault"), 0.0);
    assert_eq!(convoy_waits("over-compute"), 0.0);
}

#[test]
fn the_cause_is_passed_down_a_chain() {
    // Only the first of three waiters is woken by the thread that faults.
    let asleep = SCENE.process("chain").number("seconds.file_fault");
    let share = behind("chain", "file_fault") / (3.0 * asleep);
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
    // So is each whose wake-up the kernel did not report, which depends on what else it runs.
    let unreported = SCENE.report.number("repaired_switches") / process.number("waits.futex");
    within(
        "known",
        known / ended,
        1.0 - timing(0.5) / 100.0 - unreported..=1.0,
    );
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
