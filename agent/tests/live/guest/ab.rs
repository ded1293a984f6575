//! `ab`'s pressure scenario in each place that cgroup v2 can put its caller.

use std::fs;
use std::process::Command;

use pagestall_testkit::cgroup::{Cgroup, inside};
use pagestall_testkit::commands::{ab, json_of, result};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::guest_only;
use pagestall_testkit::process::{Running, run, wait_for};

use crate::ab::{assert_only_mmap_fills_the_cache, child_cgroups};

const SMALL: &str = "--threads 2 --repeats 1 --readers uring --size 8M --no-attribution";

/// Runs it, and gives the path of the cgroup that it made and removed.
fn trials_cgroup(command: &mut Command) -> String {
    let finished = run(command).expect_code(0);
    assert!(finished.stdout.contains("PRESSURE"), "{finished:#?}");
    let mut lines = finished.stderr.lines();
    let (_, path) = lines
        .find_map(|it| it.split_once(" in /sys/fs/cgroup"))
        .unwrap();
    assert!(!fs::exists(format!("/sys/fs/cgroup{path}")).unwrap());
    path.to_owned()
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn pressure_under_cgroup_v2() {
    let (_turn, scratch) = (guest_only(), Scratch::new());
    // The limit grows with the program, which a guest keeps in memory. The data is well beyond it.
    let flags = "--scenarios pressure --threads 4 --repeats 1 --readers mmap,uring --size 128M";
    let report = json_of(&mut ab(&scratch, flags));
    assert_only_mmap_fills_the_cache(&report);
    let uring = result(&report, "pressure", "uring");
    let cgroup = uring.text("attribution.cgroup");
    assert!(cgroup.starts_with("/pagestall-ab-"), "{cgroup}");
    assert!(!fs::exists(format!("/sys/fs/cgroup{cgroup}")).unwrap());
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn alone_in_a_cgroup_it_stays_inside_and_restores_it() {
    let (_turn, scratch, own) = (guest_only(), Scratch::new(), Cgroup::memory(Some(300)));
    let mut command = ab(&scratch, SMALL);
    let made = trials_cgroup(&mut inside(
        own.directory(),
        command.arg("--scenarios=pressure"),
    ));
    assert!(made.starts_with(&format!("{}/", own.path())));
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
    let beside = trials_cgroup(&mut inside(own.directory(), &command));
    assert!(beside.starts_with("/pagestall-ab-"));

    own.limit_memory(300 << 20);
    let limited = json_of(&mut inside(own.directory(), &command));
    assert_eq!(limited.list("results").len(), 1);
    let reason = limited.text("skipped.0.reason");
    assert!(
        reason.contains("memory.max") && reason.contains("systemd-run"),
        "{reason}"
    );
}
