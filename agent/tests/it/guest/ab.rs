//! `ab`'s pressure scenario in each place that cgroup v2 can put its caller.

use std::fs;
use std::process::Command;

use crate::ab::{ab, assert_only_mmap_fills_the_cache, child_cgroups, result};
use crate::read::{inside, report};
use crate::support::process::{Running, wait_for};
use crate::support::{cgroup::Cgroup, files::Scratch, guest_only, json::Json};

const SMALL: &str = "--threads 2 --repeats 1 --readers uring --size 8M";

fn trials_cgroup(report: &Json) -> String {
    let uring = result(report, "pressure", "uring");
    uring.text("attribution.cgroup").to_owned()
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn pressure_under_cgroup_v2() {
    let (_turn, scratch) = (guest_only(), Scratch::new());
    let flags = "--scenarios pressure --threads 4 --repeats 1 --readers mmap,uring --size 64M";
    let report = report(&mut ab(&scratch, flags));
    assert_only_mmap_fills_the_cache(&report);
    let cgroup = trials_cgroup(&report);
    assert!(cgroup.starts_with("/pagestall-ab-"), "{cgroup}");
    assert!(!fs::exists(format!("/sys/fs/cgroup{cgroup}")).unwrap());
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn alone_in_a_cgroup_it_stays_inside_and_restores_it() {
    let (_turn, scratch, own) = (guest_only(), Scratch::new(), Cgroup::memory(Some(300)));
    let mut command = ab(&scratch, SMALL);
    let report = report(&mut inside(
        own.directory(),
        command.arg("--scenarios=pressure"),
    ));
    assert!(trials_cgroup(&report).starts_with(&format!("{}/", own.path())));
    assert!(child_cgroups(own.directory()).is_empty());
    let enabled = fs::read_to_string(own.directory().join("cgroup.subtree_control"));
    assert_eq!(enabled.unwrap().trim(), "");
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn in_a_shared_cgroup_it_goes_beside_unless_that_escapes_a_limit() {
    let (_turn, scratch, own) = (guest_only(), Scratch::new(), Cgroup::memory(None));
    let _other = Running::start(&mut inside(own.directory(), &Command::new("cat")));
    let members = || fs::read_to_string(own.directory().join("cgroup.procs")).unwrap();
    wait_for("company", || members().lines().next().map(drop));
    let mut command = ab(&scratch, SMALL);
    command.arg("--scenarios=cold,pressure");
    let beside = report(&mut inside(own.directory(), &command));
    assert!(trials_cgroup(&beside).starts_with("/pagestall-ab-"));

    own.limit_memory(300 << 20);
    let limited = report(&mut inside(own.directory(), &command));
    assert_eq!(limited.list("results").len(), 1);
    let reason = limited.text("skipped.0.reason");
    assert!(
        reason.contains("memory.max") && reason.contains("systemd-run"),
        "{reason}"
    );
}
