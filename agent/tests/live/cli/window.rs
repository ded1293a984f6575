//! When the window ends, and what is in it.

use std::time::Instant;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{self, mentions, near, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{process, serial};
use rustix::process::Signal;

#[test]
fn a_thread_blocked_for_the_whole_duration_has_all_of_it() {
    let _turn = serial();
    let blocked = Workload::new("block --on userfault").ready();
    let attribute = Attribute::json()
        .pids([&blocked])
        .args(["--duration", "5s"]);
    let report = Json::parse(&attribute.run().expect_code(0).stdout);
    assert_eq!(report.at("schema"), 1);
    near("window", report.number("window_seconds"), 5.0, 2.0);
    near(
        "blocked",
        report.number("processes.0.seconds.anon_fault"),
        5.0,
        2.0,
    );
}

#[test]
fn a_signal_gives_the_report_so_far_and_spares_the_target() {
    let _turn = serial();
    let scratch = Scratch::new();
    let mut target = Workload::new("nap").start();
    for signal in [Signal::INT, Signal::TERM] {
        let launch = Instant::now();
        let watching = Attribute::json()
            .pids([&target])
            .saving(&scratch.join("saved"))
            .watch();
        let ready = Instant::now();
        watching.wait_for_windows(1);
        let at_least = ready.elapsed().as_secs_f64();
        watching.running.signal(signal);
        let report = Json::parse(&watching.running.finish().expect_code(0).stdout);
        let at_most = launch.elapsed().as_secs_f64();
        within("window", report.number("window_seconds"), at_least..at_most);
        assert!(target.0.is_alive());
    }
}

#[test]
fn the_exit_of_the_last_target_ends_it() {
    let _turn = serial();
    let [first, last] = [(); 2].map(|()| Workload::new("touch --faults 5000").ready());
    let pids = [first.pid(), last.pid()];
    let scratch = Scratch::new();
    let attribute = Attribute::json().pids([&first, &last]);
    let mut watching = attribute.saving(&scratch.join("saved")).watch();
    first.run();
    first.0.finish();
    watching.wait_for_windows(2);
    assert!(watching.running.is_alive());
    last.run();
    last.0.finish();
    let report = Json::parse(&watching.running.finish().expect_code(0).stdout);
    for pid in pids {
        let process = report.entry("processes", "pid", pid);
        assert_eq!(process.at("exited"), true);
        near("faults", check::faults(&process), 5000.0, 1.0);
    }
}

#[test]
fn a_cgroup_takes_in_newcomers_and_may_be_named_by_its_path() {
    let _turn = serial();
    let cgroup = Cgroup::memory(None);
    let resident = Workload::new("nap").inside(&cgroup).start();
    let _outsider = Workload::new("nap").start();
    let watching = Attribute::json().args(["--cgroup", cgroup.path()]).watch();
    let mut newcomer = Workload::new("touch --faults 20000").inside(&cgroup);
    let truth = Json::parse(&process::run(&mut newcomer.0).expect_code(0).stdout);
    let report = watching.report();
    assert_eq!(report.list("processes").len(), 2);
    report.entry("processes", "pid", resident.pid());
    let newcomer = report.entry("processes", "pid", truth.at("pid").clone());
    near(
        "faults",
        check::faults(&newcomer),
        truth.number("life.minor_faults"),
        1.0,
    );
}

#[test]
fn a_target_in_a_pid_namespace_below_has_the_callers_pid() {
    let _turn = serial();
    let workload = Workload::new("touch --faults 20000").named("inner");
    let attribute = Attribute::json().args(["--", "unshare", "--pid", "--fork"]);
    let finished = attribute.args(workload.words()).run().expect_code(0);
    let report = Json::parse(&finished.stdout);
    let inner = report.entry("processes", "name", "inner");
    within("its pid", inner.number("pid"), 2.0..);
    near("faults", check::faults(&inner), 20_000.0, 2.0);
}

#[test]
fn inside_a_pid_namespace_targets_are_found_by_the_callers_pids() {
    let _turn = serial();
    // The workload is 2 there, and its second thread 3.
    let script = r#""$1" --name inner nap & until [ -d /proc/3 ]; do :; done; exec "$0" attribute --format json --duration 0.5 $2"#;
    for target in ["--pid=2", ""] {
        let mut inside = std::process::Command::new("unshare");
        inside.args(["--pid", "--kill-child", "--mount-proc", "sh", "-c", script]);
        inside
            .arg(pagestall_testkit::env::binary())
            .arg(pagestall_testkit::env::workload())
            .arg(target);
        let report = Json::parse(&process::run(&mut inside).expect_code(0).stdout);
        let inner = report.entry("processes", "pid", 2);
        assert_eq!(inner.text("name"), "inner");
        near(
            "two threads",
            inner.number("thread_seconds"),
            2.0 * report.number("window_seconds"),
            0.5,
        );
        // It, and perhaps the agent: nothing from outside.
        assert!(report.list("processes").len() <= 2);
    }
}

#[test]
fn targets_are_taken_as_a_shell_and_proc_give_them() {
    let (_turn, scratch, cgroup) = (
        serial(),
        Scratch::new(),
        pagestall_testkit::cgroup::Cgroup::memory(None),
    );
    let naps = [(); 2].map(|()| Workload::new("nap").inside(&cgroup).start());
    let pids = naps.each_ref().map(|nap| nap.pid().to_string());
    let lines = std::fs::read_to_string(format!("/proc/{}/cgroup", pids[0])).unwrap();
    let line = lines
        .lines()
        .find(|line| line.ends_with(cgroup.path()))
        .unwrap();
    let saved = scratch.join("saved");
    for target in [
        &["--cgroup", line][..],
        &["--cgroup", &lines],
        &["--pid", &pids[0], &pids[1]],
    ] {
        let finished = Attribute::json()
            .saving(&saved)
            .args(target)
            .args(["-d", ".1s"])
            .run();
        assert_eq!(
            Json::parse(&finished.expect_code(0).stdout)
                .list("processes")
                .len(),
            2
        );
    }
    let mut report = pagestall_testkit::env::pagestall();
    let finished =
        pagestall_testkit::process::run(report.args(["report", "--pid"]).args(&pids).arg(&saved));
    mentions(&finished.expect_code(0).stdout, &["2 processes"]);
}
