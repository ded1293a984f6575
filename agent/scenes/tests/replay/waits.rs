//! Waits for locks, CPUs and disks, each beside a near miss that must stay quiet.

use pagestall_scenes::scene;
use pagestall_testkit::cast::Cast;
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::mentions;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, env};

use crate::engine::{cold, plain};

#[test]
fn a_mutex_whose_holder_computes() {
    let saved = plain("waits/mutex", "mutex");
    assert_eq!(saved.is("lock_contention").text("reason"), "mutex");
    saved.is_spared(&["fault_convoy"], "futex_behind.on_cpu", 1.0);
}

#[test]
fn mmap_lock_contention() {
    let kind = ["mmap_lock_contention"];
    plain("waits/mappers", "map-lock --threads 8").is(kind[0]);
    plain("waits/one-mapper", "map-lock --threads 1").is_spared(&kind, "faults.anon", 1000.0);
    plain("waits/inode-lock", "inode-lock").is_spared(&kind, "seconds.kernel_lock", 0.1);
}

#[test]
fn executor_stall() {
    let kind = ["executor_stall"];
    let service =
        |name: &str, options: &str| cold(name, &format!("executor --block-kib 8192 {options}"), 64);
    for (name, load) in [
        ("waits/light-executor", "--tasks 1 --half-time"),
        ("waits/busy-executor", "--tasks 8"),
    ] {
        service(name, load).is(kind[0]);
        let mended = service(
            &format!("{name}-mended"),
            &format!("{load} --spawn-blocking"),
        );
        mended.is_spared(&kind, "seconds.disk_io", 0.05);
    }
    cold("waits/direct-read", "read --direct", 64).is_spared(&kind, "seconds.disk_io", 0.5);
}

#[test]
fn cpu_starved() {
    let crowd = plain(
        "waits/crowd",
        &format!("spin --threads {}", 4 * env::cpus().len()),
    );
    assert_eq!(crowd.is("cpu_starved").text("reason"), "oversubscribed");

    let throttled = scene("waits/quota", |stage| {
        let quota = Cgroup::cpu(0.2);
        stage.engine(Workload::new("spin").inside(&quota))
    });
    let (finding, engine) = (throttled.is("cpu_starved"), throttled.process("engine"));
    assert_eq!(
        (finding.text("reason"), finding.number("figures.quota_cpus")),
        ("quota", 0.2)
    );
    assert_eq!(finding.at("subject"), engine.at("cpu_limit.cgroup"));

    let elbowed = scene("waits/elbowed", |stage| {
        let spin = |words| Workload::new(words).on_cpu(env::cpus()[0]);
        let cast = Cast::new([
            ("engine", spin("spin --seconds 2")),
            ("batch", spin("spin --threads 3")),
        ]);
        let attribute = stage.attribute().pids([&cast["engine"]]);
        cast.play_under(attribute, |cast| {
            cast.beside(&["batch"], || cast.run(&["engine"]))
        });
    });
    let finding = elbowed.is("cpu_starved");
    assert_eq!(finding.text("reason"), "neighbour");
    mentions(finding.text("evidence"), &["batch (pid"]);
}

#[test]
fn disk_bound() {
    cold("waits/disk-bound", "read --direct --block-kib 8192", 64).is("disk_bound");
    cold(
        "waits/read-and-compute",
        "read --direct --block-kib 64 --work-micros 50000",
        64,
    )
    .is_spared(&["disk_bound"], "block_io.read_bytes", MIB as f64);
}
