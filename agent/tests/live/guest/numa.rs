//! Refaults that the kernel does not count: MGLRU skips a page that returns on another NUMA node, and
//! any kernel skips one whose shadow entry it has reclaimed. Each load's files are read
//! beforehand, so all that it then reads from the disk is refaults.

use std::os::unix::process::CommandExt;
use std::path::Path;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cast::Cast;
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{kinds, near, within};
use pagestall_testkit::daemon::{Daemon, Metrics};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::setting::Setting;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, guest_only};

const THRASH: &str = "page_cache_thrash";
const REFAULTS: &str = "page_cache.refault_bytes";

fn mglru() -> Setting {
    assert!(
        Path::new("/sys/devices/system/node/node1").exists(),
        "this needs the pass `numa`"
    );
    Setting::new("/sys/kernel/mm/lru_gen/enabled", "y")
}

fn one_pass(file: &Path, cgroup: &Cgroup) -> Workload {
    Workload::new("scan --passes 1 --small-pages")
        .arg(file)
        .inside(cgroup)
}

/// Has it take its pages from the two nodes in turn.
fn interleaved(mut workload: Workload) -> Workload {
    let interleave = || {
        // SAFETY: the kernel reads one word of the mask.
        let status = unsafe {
            libc::syscall(
                libc::SYS_set_mempolicy,
                libc::MPOL_INTERLEAVE,
                &0b11_u64,
                64,
            )
        };
        if status == 0 {
            Ok(())
        } else {
            Err(std::io::Error::last_os_error())
        }
    };
    // SAFETY: the closure makes only a system call.
    unsafe { workload.0.pre_exec(interleave) };
    workload
}

fn exported(before: &Metrics, after: &Metrics, name: &str) -> f64 {
    after.rise(before, "page_cache_refault_bytes_total", &[("name", name)])
}

fn is_thrashing(report: &Json, pid: u32) -> bool {
    kinds(report, pid).iter().any(|it| it == THRASH)
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn pages_that_return_on_another_node_are_refaults() {
    let (_turn, _mglru, scratch) = (guest_only(), mglru(), Scratch::new());
    let [moved, mixed, fresh] = [56, 24, 24].map(|mib| Cgroup::memory(Some(mib)));
    // The kernel keeps a node's shadow entries only in proportion to the cgroup's memory there.
    let heap = Workload::new("hog --mib 32")
        .on_cpu(0)
        .inside(&moved)
        .ready();
    heap.run();
    let [moved_file, mixed_file, fresh_file] =
        ["moved", "mixed", "newcomer"].map(|it| scratch.cold_file(it, 64));
    for _ in 0..2 {
        one_pass(&moved_file, &moved).on_cpu(0).ready().run();
        interleaved(one_pass(&mixed_file, &mixed)).ready().run();
        // It goes by the cgroup's statistics, which are stale until they are read.
        _ = [&moved, &mixed].map(Cgroup::refault_bytes);
    }
    let random =
        Workload::new("scan --passes 2 --random --advice random --small-pages").arg(&mixed_file);
    let cast = Cast::new([
        // Every page that it rereads was evicted on the other node, most before the probes started.
        ("moved", one_pass(&moved_file, &moved).on_cpu(1)),
        ("mixed", interleaved(random.inside(&mixed))),
        ("newcomer", interleaved(one_pass(&fresh_file, &fresh))),
    ]);
    let daemon = Daemon::start("--exact");
    let before = daemon.scrape();
    let plain = Attribute::json()
        .args(["--tracepoints-only"])
        .pids(cast.all())
        .watch();
    let counted = [&moved, &mixed].map(Cgroup::refault_bytes);
    let scene = cast.play(|cast| cast.run(&["moved", "mixed", "newcomer"]));
    let (plain, after) = (plain.report(), daemon.scrape());

    let figures = |name| {
        let reported = |it: &Json| {
            it.entry("processes", "pid", scene.pid(name))
                .number(REFAULTS)
        };
        [
            reported(&scene.report),
            reported(&plain),
            exported(&before, &after, name),
        ]
    };
    let loads = [("moved", &moved, counted[0]), ("mixed", &mixed, counted[1])].map(
        |(name, cgroup, counted)| {
            let (reread, counted) = (
                scene.truth(name).number("run.read_bytes"),
                cgroup.refault_bytes() - counted,
            );
            let mib = |bytes: f64| bytes / MIB as f64;
            println!(
                "{name}: {:.1} MiB reread, {:.1} counted, {:.1?} reported",
                mib(reread),
                mib(counted),
                figures(name).map(mib)
            );
            (name, reread, counted)
        },
    );
    for (name, reread, counted) in loads {
        within("the kernel's count", counted, ..0.7 * reread);
        let [probed, traced, in_daemon] = figures(name);
        near("with function probes", probed, reread, 2.0);
        // The sample of the random load has about 300 pages.
        let percent = if name == "mixed" { 20.0 } else { 5.0 };
        near("with tracepoints", traced, reread, percent);
        near("in the daemon", in_daemon, reread, percent);
        for report in [&scene.report, &plain] {
            assert!(
                is_thrashing(report, scene.pid(name)),
                "{name}: {}",
                report.at("findings")
            );
        }
    }
    assert!(plain.list("estimated").iter().any(|it| it.0 == REFAULTS));
    assert_eq!(after.sum("estimated", &[("figure", REFAULTS)]), 1.0);
    // It may reread a few of the file system's own blocks.
    for figure in figures("newcomer") {
        within("a first-time reader's", figure, ..MIB as f64);
    }
    for report in [&scene.report, &plain] {
        assert!(!is_thrashing(report, scene.pid("newcomer")));
    }
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn pages_whose_shadow_entries_are_gone_are_refaults() {
    let (_turn, scratch, cgroup) = (guest_only(), Scratch::new(), Cgroup::memory(Some(24)));
    let file = scratch.cold_file("data", 64);
    let cast = Cast::new([("again", one_pass(&file, &cgroup))]);
    let daemon = Daemon::start("--exact");
    let before = daemon.scrape();
    let scene = cast.play(|cast| {
        one_pass(&file, &cgroup).ready().run();
        let stream = Workload::new("read --passes 1").arg(scratch.sparse_file("stream", 500));
        stream.inside(&cgroup).ready().run();
        cast.run(&["again"]);
    });
    let reread = scene.truth("again").number("run.read_bytes");
    within("the kernel's count", cgroup.refault_bytes(), ..0.7 * reread);
    scene.agrees("again", REFAULTS, "run.read_bytes", 5.0);
    near(
        "in the daemon",
        exported(&before, &daemon.scrape(), "again"),
        reread,
        5.0,
    );
    assert!(is_thrashing(&scene.report, scene.pid("again")));
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn duty_cycled_hooks_see_them_too_and_tell_when_they_end() {
    let (_turn, _mglru, scratch) = (guest_only(), mglru(), Scratch::new());
    let (cgroup, old) = (Cgroup::memory(Some(24)), scratch.cold_file("old", 64));
    let daemon = Daemon::start("--hook-call-ns 1000000");
    let is_duty_cycled = |it: &Metrics| it.sum("hook_duty_ratio", &[("hook", "insert")]) < 1.0;
    // The bytes read, exported as refaults and counted by the kernel, if the governor kept the hooks
    // duty-cycled. The scan is paced, so that many sampling periods fall in it.
    let scan = |file: &Path, cpu| {
        let (before, counted) = (daemon.scrape(), cgroup.refault_bytes());
        let engine = one_pass(file, &cgroup)
            .arg("--work-micros=4000")
            .named("engine");
        let read = engine.on_cpu(cpu).ready().run().number("run.read_bytes");
        let after = daemon.scrape();
        (is_duty_cycled(&before) && is_duty_cycled(&after)).then(|| {
            [
                read,
                exported(&before, &after, "engine"),
                cgroup.refault_bytes() - counted,
            ]
        })
    };
    // Each pass is on the other node. A period at full rate lasts two minutes at most.
    let passes = Vec::from_iter((0..60).filter_map(|nth| scan(&old, nth % 2)).take(5));
    assert_eq!(passes.len(), 5);
    let [reread, refaults, counted] =
        [0, 1, 2].map(|column| passes.iter().map(|it| it[column]).sum());
    within("the kernel's count", counted, ..0.7 * reread);
    near("refaults", refaults, reread, 20.0);

    let new = (0..10).find_map(|nth| scan(&scratch.cold_file(format!("new{nth}"), 192), 0));
    let [read, refaults, _] = new.expect("the hooks are duty-cycled again");
    within("of new data", refaults, ..0.2 * read);

    // Only a scan that is not paced loses enough time for a finding.
    let finding = [("name", "hasty"), ("kind", THRASH)];
    let is_found = (0..100).any(|nth| {
        one_pass(&old, &cgroup)
            .named("hasty")
            .on_cpu(nth % 2)
            .ready()
            .run();
        let scrape = daemon.scrape();
        is_duty_cycled(&scrape) && scrape.has("finding", &finding)
    });
    assert!(is_found);
}
