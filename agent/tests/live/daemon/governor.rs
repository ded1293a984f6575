//! Hooks that are held to their budget, and the figures that are then estimated.

use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{mentions, near};
use pagestall_testkit::daemon::{Daemon, Metrics};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::process::{run, wait_for};
use pagestall_testkit::saved::report;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, serial};

fn duty(scrape: &Metrics, hook: &str) -> f64 {
    scrape.sum("hook_duty_ratio", &[("hook", hook)])
}

#[test]
#[ignore = "waits for a timer: cargo xtask test slow"]
fn a_lasting_thrash_is_estimated_and_marked_unless_it_is_to_be_exact() {
    let (_turn, scratch, cgroup) = (serial(), Scratch::new(), Cgroup::memory(Some(32)));
    let (data, folder) = (scratch.cold_file("data", 96), scratch.join("record"));
    let governed = Daemon::start(&format!("--no-closer-looks --record {}", folder.display()));
    let exact = Daemon::start("--exact");
    // Each fault reads many single pages around it.
    let load = |flags: &str| {
        let load = Workload::new(&format!("reuse uniform mmap --threads 4 {flags}")).arg(&data);
        load.named("d-governed").inside(&cgroup)
    };
    assert_eq!(duty(&governed.scrape(), "insert"), 1.0);
    let first = load("").start();
    wait_for("the governor", || {
        (duty(&governed.scrape(), "insert") < 1.0).then_some(())
    });
    first.stop();

    let load = load("--disk-mib 3000").ready();
    let (before, refaults) = (
        [&governed, &exact].map(Daemon::scrape),
        cgroup.refault_bytes(),
    );
    let read = load.run().number("run.read_bytes");
    let refaults = cgroup.refault_bytes() - refaults;
    let after = [&governed, &exact].map(Daemon::scrape);
    let group = [("name", "d-governed"), ("cgroup", cgroup.path())];
    for (index, percent, share) in [(0, 10.0, 0.1), (1, 1.0, 1.0)] {
        let scrape = &after[index];
        let rise = |metric| scrape.rise(&before[index], metric, &group);
        near(
            "inserted",
            rise("page_cache_inserted_bytes_total"),
            read,
            percent,
        );
        near(
            "refaults",
            rise("page_cache_refault_bytes_total"),
            refaults,
            percent,
        );
        assert_eq!(
            ["insert", "evict", "switch"].map(|it| duty(scrape, it)),
            [share, share, 1.0]
        );
        let is_marked = scrape.sum("estimated", &[("figure", "page_cache.inserted_bytes")]);
        assert_eq!(is_marked == 1.0, share < 1.0);
        assert!(scrape.has("finding", &[group[0], ("kind", "page_cache_thrash")]));
        near(
            "fits",
            scrape.sum("cgroup_memory_fit_bytes", &group[1..]),
            (96 * MIB) as f64,
            15.0,
        );
    }
    let text = run(report(&folder).args(["--last=5m", "--cgroup", cgroup.path()]))
        .expect_code(0)
        .stdout;
    mentions(
        &text,
        &["page_cache_thrash", "inserted ~", "`daemon --exact`"],
    );
}
