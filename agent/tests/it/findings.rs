//! Each kind of finding, provoked by a real workload, beside a near miss that must stay quiet.
//!
//! Thrash and its culprit are also in `kernel::pressure`, and dirty throttling in `guest::memory`.

use crate::support::cgroup::Cgroup;
use crate::support::check::{active_seconds, mentions, within};
use crate::support::files::Scratch;
use crate::support::json::Json;
use crate::support::scene::{Cast, Scene};
use crate::support::workload::Workload;
use crate::support::{env, serial};

/// Watches one workload, called "engine", for two seconds and ahead of the machine's other work.
fn watch(workload: Workload) -> Scene {
    let cast = Cast::new([("engine", workload.arg("--seconds=2").arg("--favoured"))]);
    let scene = cast.play(|cast| cast.run(&["engine"]));
    println!("{}", scene.report.text("verdict"));
    scene
}

/// The finding of this kind, which must come with numbers and something to try.
#[track_caller]
fn provokes(kind: &str, workload: Workload) -> Json {
    let scene = watch(workload);
    let engine = scene.process("engine");
    assert!(scene.finds("engine", kind), "no {kind}: {engine}");
    let findings = scene.report.list("findings");
    assert!(findings.is_sorted_by(|a, b| a.number("seconds_lost") >= b.number("seconds_lost")));
    let finding = scene.report.entry("findings", "kind", kind);
    within(
        "lost",
        finding.number("seconds_lost"),
        0.01..=1.005 * active_seconds(&engine),
    );
    assert!(
        finding
            .text("evidence")
            .contains(|c: char| c.is_ascii_digit())
    );
    assert!(!finding.text("advice").is_empty());
    // A convoy is told beside the faults behind it; any other is the answer by itself.
    if kind != "fault_convoy" {
        assert_eq!(scene.report.text("verdict"), finding.text("summary"));
    }
    finding
}

#[track_caller]
fn spares(kinds: &[&str], workload: Workload) {
    let scene = watch(workload);
    for kind in kinds {
        assert!(
            !scene.finds("engine", kind),
            "{kind}: {}",
            scene.process("engine")
        );
    }
}

#[test]
fn healthy_processes_get_none() {
    let _turn = serial();
    let scratch = Scratch::new();
    let cached = scratch.warm_file("data", 64);
    for workload in [
        Workload::new("spin"),
        Workload::new("nap --work-micros 500"),
        Workload::new("park --timeout-ms 100"),
        Workload::new("mutex"),
        Workload::new("scan --work-micros 100").arg(&cached),
        Workload::new("read").arg(&cached),
    ] {
        assert_eq!(watch(workload).kinds("engine"), [""; 0]);
    }
}

#[test]
fn page_cache_thrash() {
    let _turn = serial();
    let scratch = Scratch::new();
    let cgroup = Cgroup::memory(Some(48));
    let inside = |words, name, mib| {
        Workload::new(words)
            .arg(scratch.cold_file(name, mib))
            .inside(&cgroup)
    };
    // A scan in order, which readahead keeps almost free of major faults.
    let finding = provokes("page_cache_thrash", inside("scan", "large", 96));
    assert!(finding.at("culprit").is_null());
    spares(&["page_cache_thrash"], inside("scan", "fits", 32));
    // It evicts all the time, but never wants a page back.
    spares(
        &["page_cache_thrash", "noisy_neighbour"],
        inside("read --passes 1", "once", 256),
    );
}

#[test]
fn cold_file_faults() {
    let _turn = serial();
    let scratch = Scratch::new();
    let scan = || Workload::new("scan --advice random");
    provokes(
        "cold_file_faults",
        scan().arg("--passes=1").arg(scratch.cold_file("cold", 256)),
    );
    // A short cold start is normal.
    spares(
        &["cold_file_faults"],
        scan().arg(scratch.cold_file("small", 1)),
    );
}

#[test]
fn parked_threads_leave_the_faults_as_the_headline() {
    let _turn = serial();
    let scratch = Scratch::new();
    let scan = Workload::new("scan --advice random --passes 1 --parked 64");
    let kinds = watch(scan.arg(scratch.cold_file("data", 256))).kinds("engine");
    assert_eq!(kinds, ["cold_file_faults"]);
}

#[test]
fn file_fault_storm() {
    let _turn = serial();
    let scratch = Scratch::new();
    let cached = scratch.warm_file("data", 64);
    provokes(
        "file_fault_storm",
        Workload::new("touch --file").arg(&cached),
    );
    spares(&["file_fault_storm"], Workload::new("scan").arg(&cached));
    spares(&["file_fault_storm"], Workload::new("touch"));
}

#[test]
fn anon_fault_storm() {
    let _turn = serial();
    let scratch = Scratch::new();
    provokes("anon_fault_storm", Workload::new("touch"));
    spares(
        &["anon_fault_storm"],
        Workload::new("touch --file").arg(scratch.warm_file("data", 64)),
    );
    spares(&["anon_fault_storm"], Workload::new("touch --faults 2000"));
}

#[test]
fn fault_convoy() {
    let _turn = serial();
    let scratch = Scratch::new();
    let file = scratch.cold_file("data", 64);
    provokes(
        "fault_convoy",
        Workload::new("mutex --threads 8 --file").arg(&file),
    );
    spares(&["fault_convoy"], Workload::new("mutex --threads 8"));
    // One waiter is a pipeline.
    spares(
        &["fault_convoy"],
        Workload::new("chain --waiters 1 --file").arg(&file),
    );
}

#[test]
fn mmap_lock_contention() {
    let _turn = serial();
    provokes(
        "mmap_lock_contention",
        Workload::new("map-lock --threads 8"),
    );
    spares(
        &["mmap_lock_contention"],
        Workload::new("map-lock --threads 1"),
    );
    spares(&["mmap_lock_contention"], Workload::new("inode-lock"));
}

#[test]
fn a_reader_in_a_cgroup_of_its_own_is_no_noisy_neighbour() {
    let _turn = serial();
    let scratch = Scratch::new();
    let (own, other) = (Cgroup::memory(Some(32)), Cgroup::memory(Some(32)));
    let _backup = Workload::new("read")
        .arg(scratch.sparse_file("archive", 1 << 16))
        .inside(&other)
        .start();
    let scene = watch(
        Workload::new("scan --random")
            .arg(scratch.cold_file("data", 64))
            .inside(&own),
    );
    assert!(scene.finds("engine", "page_cache_thrash"));
    assert!(!scene.finds("engine", "noisy_neighbour"));
    let engine = scene.process("engine");
    assert_eq!(engine.text("evicted_by.0.name"), "engine");
    let share = engine.number("evicted_by.0.bytes") / engine.number("page_cache.evicted_bytes");
    within("its own doing", share, 0.95..);
}

#[test]
fn read_amplification() {
    let _turn = serial();
    let scratch = Scratch::new();
    let file = scratch.cold_file("data", 256);
    let scan = |options| Workload::new(&format!("scan --chill {options}")).arg(&file);
    mentions(
        provokes("read_amplification", scan("--stride 1024")).text("advice"),
        &["MADV_RANDOM"],
    );
    spares(
        &["read_amplification"],
        scan("--stride 1024 --advice random"),
    );
    spares(&["read_amplification"], scan("--stride 1"));
}

#[test]
fn executor_stall() {
    let _turn = serial();
    let scratch = Scratch::new();
    let file = scratch.cold_file("data", 64);
    let service =
        |options| Workload::new(&format!("executor --block-kib 8192 {options}")).arg(&file);
    for load in ["--tasks 1 --pause-ms 20", "--tasks 8"] {
        provokes("executor_stall", service(load.to_owned()));
        spares(
            &["executor_stall"],
            service(format!("{load} --spawn-blocking")),
        );
    }
    spares(
        &["executor_stall"],
        Workload::new("read --direct").arg(&file),
    );
}

#[test]
fn cpu_starved() {
    let _turn = serial();
    let crowd = format!("spin --threads {}", 4 * env::cpus().len());
    provokes("cpu_starved", Workload::new(&crowd));
    let quota = Cgroup::cpu(0.2);
    let throttled = provokes("cpu_starved", Workload::new("spin").inside(&quota));
    mentions(&throttled.to_string(), &["throttl"]);
    spares(&["cpu_starved"], Workload::new("spin"));
}

#[test]
fn disk_bound() {
    let _turn = serial();
    let scratch = Scratch::new();
    let file = scratch.cold_file("data", 64);
    provokes(
        "disk_bound",
        Workload::new("read --direct --block-kib 8192").arg(&file),
    );
    spares(
        &["disk_bound"],
        Workload::new("read --direct --block-kib 64 --work-micros 50000").arg(&file),
    );
    spares(&["disk_bound"], Workload::new("block --on ring"));
}
