//! A machine that changes under the agent: pids come round again, and CPUs arrive.

use std::fs;
use std::time::Instant;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::{self, near, timing, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::setting::Setting;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{guest_only, process};

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn a_reused_pid_starts_afresh_and_the_idle_task_is_left_out() {
    let _turn = guest_only();
    let first = Workload::new("touch --faults 20000").named("first").ready();
    let pid = first.pid();
    let watching = Attribute::json().watch();
    first.run();
    first.0.finish();
    let freed = Instant::now();
    let second = process::wait_for("the same pid", || {
        fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
        let second = Workload::new("touch --faults 5000").named("second").ready();
        (second.pid() == pid).then_some(second)
    });
    let truth = second.run();
    let report = watching.report();
    let since_freed = freed.elapsed().as_secs_f64();

    let holders = report
        .list("processes")
        .into_iter()
        .filter(|process| process.at("pid") == pid);
    let holders: Vec<_> = holders.collect();
    assert_eq!(holders.len(), 2);
    let named = |name| {
        holders
            .iter()
            .find(|process| process.text("name") == name)
            .unwrap()
    };
    near("the first", check::faults(named("first")), 20_000.0, 1.0);
    near(
        "the second",
        check::faults(named("second")),
        truth.number("life.minor_faults"),
        1.0,
    );
    assert_eq!(named("first").at("exited"), true);
    assert_eq!(named("second").at("exited"), false);
    within(
        "its life",
        named("second").number("thread_seconds"),
        ..since_freed,
    );
    assert!(report.find("processes", "pid", 0).is_none());
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn a_cpu_that_comes_online_is_counted() {
    let _turn = guest_only();
    let offline = Setting::new("/sys/devices/system/cpu/cpu1/online", 0);
    let scratch = Scratch::new();
    let watching = Attribute::json().saving(&scratch.join("saved")).watch();
    drop(offline);
    // Sampling can only start on it at the agent's next look.
    watching.wait_for_windows(2);
    let spinner = Workload::new("spin --seconds 1.5").on_cpu(1).start();
    let spun = spinner.truth();
    let faulter = Workload::new("touch --faults 20000").on_cpu(1).start();
    let faulted = faulter.truth();
    let report = watching.report();

    let spinner = report.entry("processes", "pid", spinner.pid());
    check::adds_up(&spinner);
    near(
        "on_cpu",
        spinner.number("seconds.on_cpu"),
        spun.number("life.on_cpu"),
        timing(5.0),
    );
    within(
        "user code",
        spinner.number("on_cpu_in.user") / spun.number("run.on_cpu"),
        0.8..,
    );
    let faulter = report.entry("processes", "pid", faulter.pid());
    near(
        "faults",
        check::faults(&faulter),
        faulted.number("life.minor_faults"),
        1.0,
    );
}
