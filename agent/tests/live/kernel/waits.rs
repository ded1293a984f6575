//! Each wait has the object that the workload used, and the holder that it set up.

use std::fs::File;
use std::sync::LazyLock;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cast::{Cast, Scene};
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{near, sum, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::wait_for;
use pagestall_testkit::serial;
use pagestall_testkit::workload::Workload;
use rustix::fs::{FlockOperation, flock};

static SCENE: LazyLock<Scene> = LazyLock::new(|| {
    let (_turn, scratch) = (serial(), Scratch::new());
    let brief = |words: &str| Workload::new(words).arg("--seconds=1").arg("--timed");
    let held = |how: &str| {
        brief(&format!(
            "held {how} --inside-micros 40000 --outside-micros 10000"
        ))
    };
    // Or under emulation the sleeps would be lost in the error of the workload's CPU clock.
    let slow_disk = Cgroup::writes(30, scratch.path());
    let commit = |name, words| {
        std::fs::create_dir(scratch.join(name)).unwrap();
        (
            name,
            Workload::new(words)
                .arg("--seconds=1.5")
                .arg(scratch.join(name))
                .inside(&slow_disk),
        )
    };
    let on_file = |name, how| (name, held(how).arg(scratch.join(how)));
    let cast = Cast::new([
        commit("syncer", "commit"),
        commit("dsyncer", "commit --dsync"),
        // One line is more than the buffer holds, so even the slowest writer has to wait.
        (
            "to-pipe",
            brief("log --threads 1 --reader-ms 50 --line-kib 96"),
        ),
        (
            "to-socket",
            brief("log --threads 1 --reader-ms 25 --line-kib 320 --socket"),
        ),
        ("pthread", held("pthread --threads 3")),
        ("rust", held("rust --threads 3")),
        ("semaphore", held("semaphore --threads 3")),
        on_file("flock-1", "flock"),
        on_file("flock-2", "flock"),
        on_file("fcntl-1", "fcntl"),
        on_file("fcntl-2", "fcntl"),
    ]);
    cast.play(|cast| {
        cast.run(&["syncer"]);
        cast.run(&["dsyncer"]);
        // Few at a time, or under emulation they would hardly get to their waits.
        cast.run(&["to-pipe", "pthread"]);
        cast.run(&["to-socket", "rust"]);
        cast.run(&["semaphore"]);
        cast.run(&["flock-1", "flock-2", "fcntl-1", "fcntl-2"]);
    })
});

fn waited(process: &Json, picks: impl Fn(&Json) -> bool) -> f64 {
    let mut waits = process.list("waited_for");
    waits.retain(picks);
    sum(&waits, "seconds")
}

/// The waits that `picks` are nine tenths of the sleep in the calls that the workload timed, or more.
#[track_caller]
fn covers(name: &str, picks: impl Fn(&Json) -> bool) {
    let (process, truth) = (SCENE.process(name), SCENE.truth(name));
    let [in_calls, asleep] =
        ["blocked.seconds", "blocked.asleep_seconds"].map(|it| truth.number(it));
    println!("{}", process.at("waited_for"));
    within("asleep", asleep, 0.02..);
    within(name, waited(&process, picks), 0.9 * asleep..1.1 * in_calls);
}

#[test]
fn causes_add_up() {
    SCENE.is_sound();
}

#[test]
fn syncs_are_counted_and_shared_between_their_files() {
    for name in ["syncer", "dsyncer"] {
        let (process, truth) = (SCENE.process(name), SCENE.truth(name));
        let is_on = |wait: &Json, file| {
            let object = wait.at("object").as_str().unwrap_or_default();
            wait.text("what") == "sync" && object.ends_with(&format!("/{name}/{file}"))
        };
        let [often, seldom] =
            ["often", "seldom"].map(|file| waited(&process, |it| is_on(it, file)));
        near(
            "on those files",
            often + seldom,
            process.number("seconds.disk_io"),
            10.0,
        );
        let [in_often, in_seldom] =
            ["often.asleep_seconds", "seldom.asleep_seconds"].map(|it| truth.number(it));
        near(
            "the share of one file",
            often / (often + seldom),
            in_often / (in_often + in_seldom),
            10.0,
        );
    }
}

#[test]
fn a_full_pipe_or_socket_is_named_with_its_reader() {
    for (name, kind) in [("to-pipe", "pipe"), ("to-socket", "socket")] {
        let truth = SCENE.truth(name);
        covers(name, |it| {
            it.text("what") == kind
                && it.text("object") == format!("{kind}:[{}]", truth.at("inode"))
                && it.at("holder")["pid"] == *truth.at("reader")
                && it.at("holder_was") == "asleep"
        });
    }
}

#[test]
fn a_lock_is_named_with_its_holder() {
    for (name, what, holder) in [
        ("pthread", "mutex", "pthread"),
        ("rust", "mutex", "rust"),
        ("semaphore", "semaphore", "semaphore"),
        ("flock-1", "file_lock", "flock-2"),
        ("fcntl-2", "file_lock", "fcntl-1"),
    ] {
        let truth = SCENE.truth(name);
        covers(name, |it| {
            it.text("what") == what
                && it.at("object") == truth.at("object")
                && it.at("holder")["pid"] == SCENE.pid(holder)
        });
    }
}

#[test]
fn a_wait_that_began_before_the_window_and_never_ends() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let path = scratch.join("lock");
    let lock = File::create(&path).unwrap();
    flock(&lock, FlockOperation::LockExclusive).unwrap();
    let waiter = Workload::new("held flock").arg(&path).start();
    let is_waiting =
        |line: &str| line.contains("->") && line.contains(&format!(" {} ", waiter.pid()));
    wait_for("the wait", || {
        std::fs::read_to_string("/proc/locks")
            .unwrap()
            .lines()
            .any(is_waiting)
            .then_some(())
    });

    let finished = Attribute::json()
        .pids([&waiter])
        .args(["--duration=1s"])
        .run();
    let report = Json::parse(&finished.expect_code(0).stdout);
    let wait = report.entry("processes.0.waited_for", "what", "file_lock");
    assert_eq!(wait.text("object"), path.to_str().unwrap());
    assert_eq!(wait.at("holder.pid"), std::process::id());
    near(
        "its length",
        wait.number("seconds"),
        report.number("processes.0.seconds.kernel_lock"),
        1.0,
    );
    assert_eq!(report.text("findings.0.reason"), "file_lock");
}
