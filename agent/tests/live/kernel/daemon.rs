//! The daemon's answers that depend on the kernel.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Instant;

use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::within;
use pagestall_testkit::daemon::Daemon;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, env, procfs, serial};

#[test]
fn an_open_wait_rises_at_every_scrape() {
    let _turn = serial();
    let _blocked = Workload::new("block --on futex").named("d-blocked").ready();
    let launch = Instant::now();
    let daemon = Daemon::start("");
    let futex = [("name", "d-blocked"), ("cause", "futex")];
    // The wait's length, and the span of time in which it was read.
    let read = || {
        let asked = Instant::now();
        let seconds = daemon.scrape().sum("thread_seconds_total", &futex);
        (seconds, asked, Instant::now())
    };
    let mut last = read();
    assert!(last.0 <= launch.elapsed().as_secs_f64());
    let first = last;
    for _ in 0..6 {
        let now = read();
        let elapsed = (now.1 - first.2).as_secs_f64()..=(now.2 - first.1).as_secs_f64();
        assert!(
            now.0 > last.0 && elapsed.contains(&(now.0 - first.0)),
            "{first:?} {now:?}"
        );
        last = now;
    }
    let ended = daemon.scrape();
    assert_eq!(ended.sum("futex_behind_seconds_total", &futex[..1]), 0.0);
}

/// Each group has its own figures and its own cgroup's limit.
#[test]
pub fn one_name_in_two_cgroups_is_two_groups() {
    let _turn = serial();
    let scratch = Scratch::new();
    let daemon = Daemon::start("");
    let sides = [(8, 100), (24, 200)].map(|(mib, limit)| {
        let cgroup = Cgroup::memory(Some(limit));
        let reader = Workload::new("read --passes 1").arg(scratch.cold_file(mib.to_string(), mib));
        let reader = reader.named("d-namesake").inside(&cgroup).ready();
        (reader, cgroup, mib, limit)
    });
    let before = daemon.scrape();
    sides.iter().for_each(|side| _ = side.0.run());
    let after = daemon.scrape();
    for (_, cgroup, mib, limit) in &sides {
        let group = [("name", "d-namesake"), ("cgroup", cgroup.path())];
        for metric in ["page_cache_inserted_bytes_total", "block_io_bytes_total"] {
            let ratio = after.rise(&before, metric, &group) / (mib * MIB) as f64;
            assert!((0.98..1.02).contains(&ratio), "{metric}: {ratio}");
        }
        let limit = (limit * MIB) as f64;
        assert_eq!(after.sum("cgroup_memory_limit_bytes", &group[1..]), limit);
        let room = after.sum("cgroup_cache_room_bytes", &group[1..]);
        assert!((0.9 * limit..limit).contains(&room), "{room}");
    }
}

#[test]
fn faults_keep_their_kind_when_scrapes_cut_through_a_run() {
    let _turn = serial();
    let scratch = Scratch::new();
    let file = scratch.cold_file("data", 8);
    let daemon = Daemon::start("");
    let loads = [
        ("anon", Workload::new("touch")),
        ("file", Workload::new("touch --file").arg(&file)),
        ("file", Workload::new("scan --chill").arg(&file)),
    ];
    for (memory, load) in loads {
        let load = load.named("d-kinds").ready();
        let before = daemon.scrape();
        load.go();
        for _ in 0..12 {
            daemon.scrape();
        }
        let truth = load.stop();
        let faults = truth.number("run.minor_faults") + truth.number("run.major_faults");
        // A running thread's last faults wait for their kind.
        procfs::wait_until_asleep(load.pid());
        let after = daemon.scrape();

        let group = ("name", "d-kinds");
        let told = |labels: &[_]| after.rise(&before, "page_faults_by_memory_total", labels);
        let all = after.rise(&before, "page_faults_total", &[group]);
        assert_eq!(told(&[group]), all);
        let memory = env::traced_as(memory);
        // Starting a thread and reporting take a few faults of other kinds.
        let expected = faults - 40.0..=faults + 40.0;
        within(memory, told(&[group, ("memory", memory)]), expected);
    }
}

#[test]
fn three_capabilities_are_enough() {
    let _turn = serial();
    // Where any user can run it.
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(directory.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let binary = directory.path().join("pagestall");
    fs::copy(env::binary(), &binary).unwrap();
    let granted = "-all,+bpf,+perfmon,+syslog";
    let mut command = Command::new("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    for set in ["--bounding-set", "--inh-caps", "--ambient-caps"] {
        command.args([set, granted]);
    }
    command.arg(binary).current_dir("/");

    let as_root = Daemon::start("").scrape();
    let daemon = Daemon::under(command, "");
    let cgroup = Cgroup::memory(Some(100));
    let toucher = Workload::new("touch --faults 3000").named("d-toucher");
    let toucher = toucher.inside(&cgroup).ready();
    let before = daemon.scrape();
    let faults = toucher.run().number("run.minor_faults");
    let after = daemon.scrape();

    let group = [("name", "d-toucher"), ("cgroup", cgroup.path())];
    let ratio = after.rise(&before, "page_faults_total", &group) / faults;
    assert!((0.99..1.01).contains(&ratio), "{ratio}");
    assert!(after.has("cgroup_memory_limit_bytes", &group[1..]));
    // Above 2, Debian's kernels keep sampling for CAP_SYS_ADMIN. All else is as for root.
    let paranoid = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let paranoid = paranoid.trim().parse::<i32>().unwrap() > 2;
    for (metric, key, sampling) in [
        ("hook_up", "hook", "sample"),
        ("source_info", "figure", "on_cpu_in"),
    ] {
        let [mut ours, mut roots] = [&after, &as_root].map(|it| it.select(metric, &[]));
        for series in [&mut ours, &mut roots] {
            series.retain(|(labels, _)| !paranoid || labels[key] != sampling);
        }
        assert_eq!(ours, roots);
    }
}

#[test]
fn function_probes_are_opt_in_and_the_source_is_named() {
    let _turn = serial();
    let figure = ("figure", "functions.handle_mm_fault");
    for flags in ["", "--function-probes"] {
        let daemon = Daemon::start(flags);
        let toucher = Workload::new("touch --faults 3000")
            .named("d-timed")
            .ready();
        let before = daemon.scrape();
        let faults = toucher.run().number("run.minor_faults");
        let after = daemon.scrape();

        let probed = after.has("source_info", &[figure, ("source", "function_probes")]);
        // A guest's kernel allows them if it is built for them; a host's may not.
        if flags.is_empty() || env::in_guest() {
            let possible = env::kernel_has("register_ftrace_direct");
            assert_eq!(probed, possible && !flags.is_empty());
        }
        let metric = "handle_mm_fault_seconds_count";
        if probed {
            let ratio = after.rise(&before, metric, &[("name", "d-timed")]) / faults;
            assert!((0.98..1.02).contains(&ratio), "{ratio}");
        } else {
            assert!(after.has("source_info", &[figure, ("source", "none")]));
            assert!(!after.has(metric, &[]));
        }
    }
}
