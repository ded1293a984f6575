//! Each family of metrics against a workload of known behaviour.

use std::fs;

use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::daemon::Daemon;
use pagestall_testkit::files::{Scratch, chill};
use pagestall_testkit::process::wait_for;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, procfs, serial};

#[track_caller]
fn assert_near(what: &str, ours: f64, truth: f64, tolerance: f64) {
    assert!(
        (ours - truth).abs() <= tolerance * truth,
        "{what}: {ours}, not {truth}"
    );
}

fn stolen_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let ticks: f64 = stat.split_whitespace().nth(8).unwrap().parse().unwrap();
    ticks / rustix::param::clock_ticks_per_second() as f64
}

#[test]
fn cpu_time_its_split_and_throttling() {
    let _turn = serial();
    let daemon = Daemon::start("");
    let (memory, cpu) = (Cgroup::memory(None), Cgroup::cpu(0.5));
    // Under v2 a process has one cgroup, and the last one named is it.
    let spinner = Workload::new("spin --seconds 3").named("d-spinner");
    let spinner = spinner.inside(&memory).inside(&cpu).ready();
    let before = daemon.scrape();
    let throttled_before = cpu.throttled_seconds();
    let stolen_before = stolen_seconds();
    // Its own account would leave out a throttling after its report.
    let queued_so_far = || procfs::counts(spinner.pid()).unwrap()["run_queue"];
    let queued_before = queued_so_far();
    let truth = spinner.run();
    // By then that throttling is over, and schedstat has it.
    procfs::wait_until_asleep(spinner.pid());
    let stolen = stolen_seconds() - stolen_before;
    let after = daemon.scrape();

    let name = ("name", "d-spinner");
    let rise = |metric, label| after.rise(&before, metric, &[name, label]);
    let on_cpu = rise("thread_seconds_total", ("cause", "on_cpu"));
    // The scheduler leaves out what a hypervisor took while the thread had the CPU.
    let scheduled = truth.number("run.on_cpu");
    let allowed = 0.95 * scheduled..1.05 * scheduled + stolen;
    assert!(allowed.contains(&on_cpu), "{on_cpu}, not {allowed:?}");
    // About 28 samples, which the quota's period can beat against.
    assert_near(
        "user",
        rise("on_cpu_seconds_total", ("code", "user")),
        on_cpu,
        0.5,
    );
    let queued = rise("thread_seconds_total", ("cause", "run_queue"));
    assert_near("queued", queued, queued_so_far() - queued_before, 0.05);
    for metric in ["run_queue_seconds_total", "preempted_seconds_total"] {
        assert_near(metric, rise(metric, name), queued, 0.05);
    }

    let path = after.select("processes", &[name]);
    let path = &path.iter().find(|(_, living)| *living > 0.0).unwrap().0["cgroup"];
    let cgroup = [("cgroup", &**path)];
    assert_eq!(after.sum("cgroup_quota_cpus", &cgroup), 0.5);
    let throttled = after.rise(&before, "cgroup_cpu_throttled_seconds_total", &cgroup);
    assert_near(
        "throttled",
        throttled,
        cpu.throttled_seconds() - throttled_before,
        0.05,
    );
}

#[test]
fn thrash_shows_in_the_counters_and_as_a_finding() {
    let _turn = serial();
    let scratch = Scratch::new();
    // Written before the daemon looks, or the test would share the file's evictions.
    let scan = Workload::new("scan --threads 4").arg(scratch.cold_file("data", 96));
    let daemon = Daemon::start("");
    let cgroup = Cgroup::memory(Some(32));
    let scan = scan.named("d-thrasher").inside(&cgroup).ready();
    let before = daemon.scrape();
    let refaults_before = cgroup.refault_bytes();
    scan.go();
    let group = [("name", "d-thrasher"), ("cgroup", cgroup.path())];
    let finding = [group[0], ("kind", "page_cache_thrash")];
    let during = wait_for("the finding", || {
        let enough = cgroup.refault_bytes() > (1000 * MIB) as f64;
        Some(daemon.scrape()).filter(|it| enough && it.has("finding", &finding))
    });
    let lost = during.sum("finding_lost_threads", &finding);
    assert!(lost > 0.1 && lost <= 5.0, "{lost}");
    let room = |metric| during.sum(metric, &group[1..]);
    assert!(room("cgroup_cache_room_per_thread_bytes") < room("cgroup_cache_room_bytes"));
    let truth = scan.stop();
    let after = daemon.scrape();

    let rise = |metric| after.rise(&before, metric, &group);
    let refaults = cgroup.refault_bytes() - refaults_before;
    let exact = after.rise(&before, "cgroup_refault_bytes_total", &group[1..]);
    assert_near("the cgroup's refaults", exact, refaults, 0.02);
    assert_near(
        "refaults",
        rise("page_cache_refault_bytes_total"),
        refaults,
        0.25,
    );
    let read = truth.number("run.read_bytes");
    assert_near(
        "inserts",
        rise("page_cache_inserted_bytes_total"),
        read,
        0.02,
    );
    assert_near(
        "evictions",
        rise("page_cache_evicted_bytes_total"),
        read,
        0.1,
    );
    for histogram in ["fault_wait_seconds", "block_io_latency_seconds"] {
        let count = after.sum(&format!("{histogram}_count"), &group);
        let all = [group[0], ("le", "+Inf")];
        assert!(count > 0.0 && count == after.sum(&format!("{histogram}_bucket"), &all));
    }
    let asleep = [group[0], ("cause", "file_fault")];
    let asleep = after.rise(&before, "thread_seconds_total", &asleep);
    assert_near("fault waits", rise("fault_wait_seconds_sum"), asleep, 0.05);
}

#[test]
fn futex_time_is_passed_on_to_the_fault_behind_it() {
    let _turn = serial();
    let scratch = Scratch::new();
    let daemon = Daemon::start("");
    let mutex = Workload::new("mutex --seconds 1.5 --file").arg(scratch.cold_file("data", 32));
    let mutex = mutex.named("d-convoy").ready();
    let before = daemon.scrape();
    mutex.run();
    let after = daemon.scrape();
    let rise = |metric| {
        let labels = [("name", "d-convoy"), ("cause", "file_fault")];
        after.rise(&before, metric, &labels)
    };
    // Up to three threads wait for each second that the holder sleeps.
    assert!(rise("thread_seconds_total") > 0.05);
    assert!(rise("futex_behind_seconds_total") > rise("thread_seconds_total"));
}

#[test]
fn what_is_not_measured_has_no_series() {
    let _turn = serial();
    let metrics = Daemon::start("--disable-hook evict,sample").scrape();
    for (hook, figure, metric) in [
        (
            "evict",
            "page_cache.evicted_bytes",
            "page_cache_evicted_bytes_total",
        ),
        ("sample", "on_cpu_in", "on_cpu_seconds_total"),
    ] {
        assert_eq!(metrics.sum("hook_up", &[("hook", hook)]), 0.0);
        assert!(metrics.has("source_info", &[("figure", figure), ("source", "none")]));
        assert!(!metrics.has(metric, &[]), "{metric}");
    }
    assert!(metrics.has("page_cache_inserted_bytes_total", &[]));
}

#[test]
fn a_small_table_keeps_the_totals_counts_its_losses_and_empties() {
    let _turn = serial();
    const FILE_BYTES: usize = 64 << 10;
    let scratch = Scratch::new();
    let files = Vec::from_iter((0..600).map(|n| scratch.join(n.to_string())));
    for file in &files {
        fs::write(file, [1; FILE_BYTES]).unwrap();
    }
    files.iter().for_each(|file| chill(file));
    let mut scan = Workload::new("scan --passes 1").named("d-many-files");
    scan.0.args(&files);
    let scan = scan.ready();

    let daemon = Daemon::start("--table-size 128");
    let before = daemon.scrape();
    scan.run();
    let after = daemon.scrape();
    let group = [("name", "d-many-files")];
    let inserted = after.rise(&before, "page_cache_inserted_bytes_total", &group);
    assert_near("inserts", inserted, (files.len() * FILE_BYTES) as f64, 0.02);
    // A collection on the timer may have emptied the table once.
    assert!(after.rise(&before, "lost_events_total", &[("kind", "files")]) >= 300.0);
    let table = [("table", "files")];
    assert_eq!(after.sum("table_capacity_entries", &table), 128.0);
    wait_for("the table to empty", || {
        (daemon.scrape().sum("table_entries", &table) < 32.0).then_some(())
    });
}
