//! The agent as the DaemonSet runs it: in a cgroup namespace of its own, with the host's cgroup tree
//! mounted read-only.

use std::fs;
use std::process::Command;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cgroup::{Cgroup, inside};
use pagestall_testkit::daemon::Daemon;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::process::wait_for;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, env, guest_only};

const CONTAINER: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// `pagestall`, in namespaces whose root cgroup is `own`.
fn contained(own: &Cgroup) -> Command {
    let mut unshare = Command::new("unshare");
    let script = r#"mount -o remount,bind,ro /sys/fs/cgroup && exec "$0" "$@""#;
    unshare
        .args(["--cgroup", "--mount", "sh", "-c", script])
        .arg(env::binary());
    inside(own.directory(), &unshare)
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn in_a_cgroup_namespace_every_limit_and_path_is_as_on_the_host() {
    let (_turn, scratch) = (guest_only(), Scratch::new());
    let (own_pod, pod) = (Cgroup::memory(None), Cgroup::reads(20, scratch.path()));
    let own = own_pod.child("agent");
    let set = |cgroup: &Cgroup, file, value: &str| {
        fs::write(cgroup.directory().join(file), value).unwrap()
    };
    set(&pod, "cgroup.subtree_control", "+memory +cpu +io");
    let unit = pod.child("db.service");
    set(&unit, "cgroup.subtree_control", "+memory +cpu +io");
    let container = unit.child(&format!("cri-containerd-{CONTAINER}.scope"));
    set(&unit, "memory.max", "64M");
    set(&container, "cpu.max", "90000");
    // A single thread would leave part of the limit unused while it is awake.
    let reader = Workload::new("scan --threads 8 --random --advice random")
        .arg(scratch.cold_file("data", 32));
    let reader = reader.named("reader").inside(&container).start();

    let (path, as_shown) = (container.path(), format!("0::/../..{}", container.path()));
    let daemon = Daemon::under(contained(&own), "");
    let group = [
        ("name", "reader"),
        ("cgroup", path),
        ("container_id", CONTAINER),
    ];
    let limited = [&group[..], &[("reason", "io_limit")]].concat();
    let scrape = wait_for("the daemon's finding", || {
        Some(daemon.scrape()).filter(|it| it.has("finding_reason", &limited))
    });
    assert_eq!(
        scrape.sum("cgroup_memory_limit_bytes", &group[1..2]),
        (64 * MIB) as f64
    );
    drop(daemon);

    for target in [
        ["--pid", &reader.pid().to_string()],
        ["--cgroup", path],
        ["--cgroup", &as_shown],
        ["--unit", "db"],
        ["--container", &CONTAINER[..12]],
    ] {
        let attribute = Attribute::under(contained(&own)).args(["attribute", "--format=json"]);
        let watching = attribute
            .args(target)
            .saving(&scratch.join("saved"))
            .watch();
        watching.wait_for_windows(3);
        let report = watching.report();
        let process = report.entry("processes", "pid", reader.pid());
        assert_eq!(process.text("cgroup"), path, "{target:?}");
        assert_eq!(process.number("cpu_limit.quota_cpus"), 0.9);
        assert_eq!(
            process.number("memory.cgroup.limit_bytes"),
            (64 * MIB) as f64
        );
        let finding = report.entry("findings", "reason", "io_limit");
        assert_eq!(finding.text("subject"), pod.path());
        assert_eq!(finding.number("figures.limit_requests_per_second"), 20.0);
    }
}
