//! Cgroups that come and go.

use std::fs;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{self, near};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::process::wait_for;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{env, serial};

#[test]
fn a_cgroup_that_is_made_again_is_followed_and_the_old_ones_quota_kept() {
    let (_turn, scratch, cgroup) = (serial(), Scratch::new(), Cgroup::cpu(0.5));
    let touch = |name| {
        Workload::new("touch --faults 5000")
            .named(name)
            .inside(&cgroup)
            .ready()
    };
    let old = touch("old");
    let attribute = Attribute::json().saving(&scratch.join("saved"));
    let watching = attribute
        .args(["--cgroup"])
        .args([cgroup.directory()])
        .watch();
    old.run();
    watching.wait_for_windows(1);
    drop(old);
    cgroup.renew();
    let new = touch("new");
    let truth = new.run();
    let report = watching.report();

    assert_eq!(
        report
            .entry("processes", "name", "old")
            .number("cpu_limit.quota_cpus"),
        0.5
    );
    let process = report.entry("processes", "name", "new");
    assert!(process.at("cpu_limit").is_null());
    near(
        "faults",
        check::faults(&process),
        truth.number("life.minor_faults"),
        1.0,
    );
}

#[test]
fn a_cgroup_is_named_however_short_its_life() {
    let (_turn, parent) = (serial(), Cgroup::memory(None));
    if parent.is_v2() {
        fs::write(parent.directory().join("cgroup.subtree_control"), "+memory").unwrap();
    }
    let count = if env::in_guest() { 10 } else { 200 };
    let watching = Attribute::json()
        .args(["--cgroup"])
        .args([parent.directory()])
        .watch();
    for number in 0..count {
        let directory = parent.directory().join(number.to_string());
        fs::create_dir(&directory).unwrap();
        let brief = Workload::new("touch --faults 1").named(format!("job{number}"));
        brief.arg("--cgroup").arg(&directory).ready().0.finish();
        wait_for("an empty cgroup", || fs::remove_dir(&directory).ok());
    }
    let report = watching.report();
    for number in 0..count {
        let job = report.entry("processes", "name", format!("job{number}"));
        assert_eq!(job.text("cgroup"), format!("{}/{number}", parent.path()));
    }
}
