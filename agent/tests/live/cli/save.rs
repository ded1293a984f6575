//! `attribute --save`, and `report` on what it saved.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::mentions;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::run;
use pagestall_testkit::saved::shown;
use pagestall_testkit::serial;
use pagestall_testkit::workload::Workload;
use rustix::process::Signal;

use super::{NOBODY, open_directory, unprivileged};

#[test]
#[ignore = "waits for a timer: cargo xtask test slow"]
fn anybody_gets_from_the_file_just_what_the_live_run_gave() {
    let (_turn, scratch, directory) = (serial(), Scratch::new(), open_directory());
    let cgroup = Cgroup::memory(Some(32));
    let scan = Workload::new("scan --threads 4 --parked 2").arg(scratch.cold_file("data", 64));
    let scan = scan.inside(&cgroup).start();
    let path = |name: &str| directory.path().join(name);
    let pictures = |side: &str| {
        let file = |flag| format!("--{flag}={}", path(&format!("{side}.{flag}")).display());
        ["folded", "flamegraph"].map(file)
    };
    for (format, whole_host) in [
        ("text", false),
        ("json", false),
        ("html", false),
        ("json", true),
    ] {
        let mut attribute = Attribute::text()
            .args(["--format", format])
            .args(pictures("live"));
        if !whole_host {
            attribute = attribute.pids([&scan]);
        }
        let watching = attribute.saving(&path("saved")).watch();
        watching.wait_for_windows(1);
        let live = watching.stop();
        std::os::unix::fs::chown(path("saved"), Some(NOBODY), None).unwrap();

        let (mut report, _home) = unprivileged();
        report
            .arg("report")
            .arg(path("saved"))
            .args(["--format", format]);
        // Not printed, since the whole host has processes that are not the test's.
        assert!(
            run(report.args(pictures("later"))).expect_code(0).stdout == live,
            "{format}"
        );
        for flag in ["folded", "flamegraph"] {
            let [live, later] =
                ["live", "later"].map(|side| fs::read(path(&format!("{side}.{flag}"))).unwrap());
            assert!(!live.is_empty() && live == later, "{flag}");
        }
    }
}

#[test]
fn under_sudo_every_file_is_the_users_alone() {
    let (_turn, scratch) = (serial(), Scratch::new());
    // One replaces a file of root's that anybody could read.
    fs::write(scratch.join("output"), "earlier").unwrap();
    fs::set_permissions(scratch.join("output"), fs::Permissions::from_mode(0o644)).unwrap();
    let flags = ["save", "output", "flamegraph", "folded", "pprof"];
    let blocked = Workload::new("block").ready();
    let attribute = Attribute::text().pids([&blocked]).args(["--duration=0.1"]);
    let mut attribute = attribute.args(flags.map(|it| format!("--{it}={it}")));
    let id = NOBODY.to_string();
    attribute
        .0
        .envs([("SUDO_UID", &id), ("SUDO_GID", &id)])
        .current_dir(scratch.path());
    attribute.run().expect_code(0);
    for flag in flags {
        let file = scratch.join(flag).metadata().unwrap();
        assert_eq!((file.uid(), file.mode() & 0o777), (NOBODY, 0o600), "{flag}");
    }
}

#[test]
fn a_killed_run_leaves_its_windows() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (blocked, file) = (
        Workload::new("block --on futex").ready(),
        scratch.join("saved"),
    );
    let watching = Attribute::json().pids([&blocked]).saving(&file).watch();
    watching.wait_for_windows(2);
    watching.running.signal(Signal::KILL);
    watching.running.finish();
    let report = Json::parse(&shown(&file, "json"));
    assert!(report.number("window_seconds") > 1.9 && report.at("complete") == false);
    assert_eq!(report.at("processes.0.pid"), blocked.pid());
}

#[test]
fn a_file_that_cannot_be_written_costs_no_report() {
    let _turn = serial();
    let blocked = Workload::new("block").ready();
    let finished = Attribute::json()
        .pids([&blocked])
        .args(["--duration=0.1", "--save=/dev/full"])
        .run();
    let finished = finished.expect_code(1);
    mentions(
        &finished.stderr,
        &["cannot save", "/dev/full", "free space"],
    );
    assert_eq!(Json::parse(&finished.stdout).at("schema"), 1);
}

#[test]
fn it_is_not_mixed_with_another_output() {
    let (_turn, scratch) = (serial(), Scratch::new());
    for (flags, words) in [
        (&["--save=x", "--output=./x"][..], "different file"),
        (&["--save=-"], "--output"),
    ] {
        let mut attribute = Attribute::text().args(flags);
        attribute.0.current_dir(scratch.path());
        mentions(&attribute.run().expect_code(1).stderr, &[words]);
    }
    assert!(pagestall_testkit::files::files_in(scratch.path()).is_empty());
}
