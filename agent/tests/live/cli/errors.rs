//! Each mistake gets one clear message, and the right status.

use std::process::Stdio;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::mentions;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::process::{self, Finished};
use pagestall_testkit::serial;
use pagestall_testkit::workload::Workload;

use super::unprivileged;

#[track_caller]
fn fails_at_once(finished: Finished, words: &[&str]) {
    let Finished { stdout, stderr, .. } = finished.expect_code(1);
    mentions(&stderr, words);
    assert!(
        stdout.is_empty() && stderr.lines().count() <= 6,
        "{stdout}{stderr}"
    );
    assert!(!stderr.contains("ready"), "{stderr}");
}

#[test]
fn wrong_usage_gives_2() {
    for arguments in [
        "--pid abc",
        "--pid 0",
        "--pid 1 --cgroup /",
        "--pid 1 -- true",
        "--duration soon",
        "--duration 0",
        "--duration=-1",
        "--duration nan",
        "--format xml",
        "--table-size 0",
        "--disable-hook no_such_hook",
        "--no-such-flag",
    ] {
        let finished = Attribute::text().args(arguments.split(' ')).run();
        assert_eq!(
            finished.status.code(),
            Some(2),
            "{arguments}: {}",
            finished.stderr
        );
        assert!(
            finished.stdout.is_empty() && finished.stderr.contains("error"),
            "{arguments}"
        );
    }
}

#[test]
fn a_missing_target_is_named() {
    // Above the kernel's limit on pids.
    let pids = format!("{},4999999", std::process::id());
    fails_at_once(Attribute::text().args(["--pid", &pids]).run(), &["4999999"]);
    fails_at_once(
        Attribute::text().args(["--cgroup", "/no/such/group"]).run(),
        &["/no/such/group"],
    );
}

#[test]
fn missing_privileges_come_with_the_remedy() {
    let (mut command, _directory) = unprivileged();
    let finished = process::run(command.args(["attribute", "--duration", "1"]));
    fails_at_once(finished, &["CAP_BPF", "CAP_PERFMON", "sudo"]);
}

#[test]
fn an_unwritable_output_is_found_before_the_window() {
    let scratch = Scratch::new();
    for path in [scratch.join("absent/report"), scratch.path().into()] {
        let attribute = Attribute::text()
            .args(["--duration", "10m", "--output"])
            .args([&path]);
        fails_at_once(attribute.run(), &[path.to_str().unwrap()]);
    }
}

#[test]
fn a_failure_leaves_an_earlier_report_alone() {
    let scratch = Scratch::new();
    let (old, new) = (scratch.join("old"), scratch.join("new"));
    std::fs::write(&old, "earlier").unwrap();
    for path in [&old, &new] {
        Attribute::text()
            .args(["--pid", "4999999", "--output"])
            .args([path])
            .run()
            .expect_code(1);
    }
    assert_eq!(std::fs::read_to_string(old).unwrap(), "earlier");
    assert_eq!(scratch.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_file_that_is_not_btf_is_named() {
    let scratch = Scratch::new();
    let path = scratch.cold_file("not-btf", 1);
    fails_at_once(
        Attribute::text().args(["--btf"]).args([path]).run(),
        &["not-btf", "BTF"],
    );
}

#[test]
fn a_full_disk_fails_and_a_closed_pipe_does_not_panic() {
    let _turn = serial();
    let target = Workload::new("nap").start();
    let brief = || {
        Attribute::json()
            .pids([&target])
            .args(["--duration", "0.2"])
    };
    mentions(
        &brief()
            .args(["--output", "/dev/full"])
            .run()
            .expect_code(1)
            .stderr,
        &["/dev/full"],
    );

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ended = brief()
        .0
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&ended.stderr);
    assert!(
        matches!(ended.status.code(), Some(0 | 1)) && !said.contains("panicked"),
        "{said}"
    );
}
