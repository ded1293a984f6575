//! Each kind of finding, provoked by a real workload, beside a near miss that must stay quiet.

use serde_json::json;

use super::{Saved, scene, shown};
use crate::kernel::pressure;
use crate::support::cast::Cast;
use crate::support::cgroup::Cgroup;
use crate::support::check::{mentions, near, within};
use crate::support::mounts::Mounts;
use crate::support::process::wait_for;
use crate::support::workload::Workload;
use crate::support::{MIB, env};

const INSERTED: &str = "page_cache.inserted_bytes";

fn mib(count: u64) -> f64 {
    (count * MIB) as f64
}

fn plain(name: &str, words: &str) -> Saved {
    scene(name, |stage| stage.engine(Workload::new(words)))
}

/// With a file that is not in the cache as its last word.
fn cold(name: &str, words: &str, mib: u64) -> Saved {
    scene(name, |stage| {
        stage.engine(Workload::new(words).arg(stage.cold_file("data", mib)))
    })
}

fn warm(name: &str, words: &str) -> Saved {
    scene(name, |stage| {
        stage.engine(Workload::new(words).arg(stage.warm_file("data", 64)))
    })
}

/// As [`cold`], under a limit of 48 MiB.
fn limited(name: &str, words: &str, mib: u64) -> Saved {
    scene(name, |stage| {
        let cgroup = Cgroup::memory(Some(48));
        stage.engine(
            Workload::new(words)
                .arg(stage.cold_file("data", mib))
                .inside(&cgroup),
        )
    })
}

#[test]
fn healthy_processes_get_none() {
    for (saved, figure, at_least) in [
        (plain("spin", "spin"), "seconds.on_cpu", 1.0),
        (plain("nap", "nap --work-micros 500"), "waits.idle", 100.0),
        (
            plain("park", "park --timeout-ms 100"),
            "futex_behind.timeout",
            1.0,
        ),
        (
            warm("warm-scan-with-work", "scan --work-micros 100"),
            "faults.file",
            10.0,
        ),
        (warm("warm-read", "read"), "on_cpu_in.other_kernel", 1.0),
        (
            plain("blocked-on-futex", "block --on futex"),
            "seconds.futex",
            1.9,
        ),
        (
            plain("blocked-on-ring", "block --on ring"),
            "seconds.io_uring",
            1.9,
        ),
    ] {
        saved.is_spared(&[], figure, at_least);
        assert_eq!(saved.report.at("findings"), &json!([]));
        // Whether samples fall on a thread that runs in short bursts is chance.
        assert!(saved.is_live || saved.report.list("not_judged").is_empty());
    }
}

#[test]
fn page_cache_thrash() {
    // A scan in order, which readahead keeps almost free of major faults.
    let saved = limited("thrash", "scan", 96);
    let finding = saved.is("page_cache_thrash");
    assert!(finding.at("culprit").is_null() && finding.text("subject").ends_with("/data"));
    assert_eq!(finding.number("figures.limit_bytes"), mib(48));
    let again = saved.process("engine").number("page_cache.refault_bytes");
    assert_eq!(finding.number("figures.refault_bytes"), again);

    limited("fits", "scan", 32).is_spared(&["page_cache_thrash"], INSERTED, mib(32));
    // It evicts all the time, but never wants a page back.
    limited("read-once", "read --passes 1", 256).is_spared(
        &["page_cache_thrash", "noisy_neighbour"],
        "page_cache.evicted_bytes",
        mib(128),
    );
    // It reads again what it dropped itself.
    cold("self-evicting", "scan --chill", 16).is_spared(&["page_cache_thrash"], INSERTED, mib(48));
}

#[test]
fn thrash_is_found_when_the_cache_turns_over_more_slowly_than_the_window() {
    let saved = scene("slow-thrash", |stage| {
        let cgroup = Cgroup::memory(Some(512));
        (0..96).for_each(|number| _ = stage.cold_file(number.to_string(), 8));
        let files = |count| Workload::new(&format!("files --mapped --passes 1 --count {count}"));
        files(96).arg(stage.path()).inside(&cgroup).ready().run();
        stage.engine(files(48).arg(stage.path()).inside(&cgroup));
    });
    saved.is("page_cache_thrash");
    let engine = saved.process("engine");
    let counted = engine.number("memory.cgroup.refault_bytes");
    near(
        "read again",
        engine.number("page_cache.refault_bytes"),
        counted,
        30.0,
    );
    mentions(&saved.text, &["more from its cgroup"]);
}

#[test]
fn a_first_time_reader_does_not_thrash_because_its_neighbour_does() {
    let saved = scene("newcomer", |stage| {
        let cgroup = Cgroup::memory(Some(100));
        let scan = |words, name| {
            Workload::new(words)
                .arg(stage.cold_file(name, 200))
                .inside(&cgroup)
        };
        let cast = Cast::new([
            ("engine", scan("scan --passes 1", "new")),
            ("thrasher", scan("scan", "old")),
        ]);
        cast["thrasher"].go();
        wait_for("refaults", || {
            (cgroup.refault_bytes() > mib(100)).then_some(())
        });
        stage.play(&cast, |cast| {
            let before = cgroup.refault_bytes();
            cast.run(&["engine"]);
            wait_for("more", || {
                (cgroup.refault_bytes() > before + mib(1000)).then_some(())
            });
            cast["thrasher"].stop();
        });
    });
    saved.is_spared(&["page_cache_thrash"], INSERTED, mib(200));
    assert!(
        saved
            .kinds("thrasher")
            .contains(&"page_cache_thrash".into())
    );
}

#[test]
fn on_fuse_slow_reads_are_storage_and_thrash_is_thrash() {
    let on_fuse = |name, flags, limit_mib| {
        scene(name, |stage| {
            let cgroup = Cgroup::memory(Some(limit_mib));
            let (mounts, _server) = Mounts::fuse(stage, "mount", flags);
            stage.engine(
                mounts
                    .workload("read")
                    .arg(stage.join("mount/data"))
                    .inside(&cgroup),
            );
        })
    };
    let finding = on_fuse("fuse-direct", "--mib 64 --read-ms 300 --direct", 32).is("disk_bound");
    assert!(finding.text("reason") == "remote" && finding.text("subject").ends_with("/mount"));
    let saved = on_fuse("fuse-thrash", "--mib 24 --read-ms 1", 12);
    saved.is("page_cache_thrash");
    assert!(!saved.kinds("engine").contains(&"disk_bound".into()));
}

#[test]
fn equals_that_thrash_have_no_culprit() {
    have_no_culprit(&scene("equals", |stage| {
        _ = pressure::equals(stage, stage.attribute())
    }));
}

pub fn have_no_culprit(saved: &Saved) {
    let findings = saved.report.list("findings");
    assert_eq!(findings[0].text("kind"), "page_cache_thrash");
    for name in pressure::EQUALS {
        assert!(
            saved.kinds(name).contains(&"page_cache_thrash".into()),
            "{name}"
        );
    }
    for finding in findings {
        let misleads = ["noisy_neighbour", "disk_bound"].contains(&finding.text("kind"));
        assert!(!misleads && finding.at("culprit").is_null(), "{finding}");
    }
}

#[test]
fn noisy_neighbour() {
    let saved = scene("neighbour", |stage| {
        _ = pressure::neighbours(stage, stage.attribute(), 48)
    });
    blames_the_backup(&saved);
    saved.is_as_before("json", &shown(&saved.file, "json"));
}

pub fn blames_the_backup(saved: &Saved) {
    let finding = saved.has("noisy_neighbour");
    assert_eq!(finding.text("culprit.name"), "backup");
    assert!(finding.text("subject").ends_with("/table"));
    within(
        "lost",
        finding.number("seconds_lost"),
        ..saved.report.number("window_seconds"),
    );
}

#[test]
fn a_reader_in_a_cgroup_of_its_own_is_no_noisy_neighbour() {
    let saved = scene("neighbour-apart", |stage| {
        let (own, other) = (Cgroup::memory(Some(32)), Cgroup::memory(Some(32)));
        let backup = Workload::new("read").arg(stage.sparse_file("archive", 1 << 16));
        let _backup = backup.inside(&other).start();
        let scan = Workload::new("scan --random").arg(stage.cold_file("data", 64));
        stage.engine(scan.inside(&own));
    });
    saved.has("page_cache_thrash");
    saved.is_spared(&["noisy_neighbour"], "page_cache.refault_bytes", mib(16));
    let engine = saved.process("engine");
    assert_eq!(engine.text("evicted_by.0.name"), "engine");
    let share = engine.number("evicted_by.0.bytes") / engine.number("page_cache.evicted_bytes");
    within("its own doing", share, 0.95..);
}

#[test]
fn cold_file_faults() {
    let saved = cold("cold-scan", "scan --advice random --passes 1", 256);
    assert!(
        saved
            .is("cold_file_faults")
            .text("subject")
            .ends_with("/data")
    );
    // Its main thread waits all the while for the one that faults, but a join is no convoy.
    saved.is_spared(&["fault_convoy"], "futex_behind.idle", 0.1);
    // A short cold start is normal.
    cold("cold-start", "scan --advice random", 1).is_spared(
        &["cold_file_faults"],
        "faults.major",
        16.0,
    );
}

#[test]
fn parked_threads_leave_the_faults_as_the_headline() {
    let saved = cold(
        "cold-scan-with-pool",
        "scan --advice random --passes 1 --parked 64",
        256,
    );
    assert_eq!(saved.kinds("engine"), ["cold_file_faults"]);
    saved.is_spared(&["fault_convoy"], "parked_seconds", 6.4);
    mentions(
        &saved.text,
        &["engine", "scanner", "/data", "parked", "/s", "█"],
    );
}

#[test]
fn fault_storms() {
    let on_files = warm("file-storm", "touch --file");
    on_files.is("file_fault_storm");
    on_files.is_spared(&["anon_fault_storm"], "faults.file", 20_000.0);
    let on_memory = plain("anon-storm", "touch");
    assert_eq!(on_memory.is("anon_fault_storm").text("reason"), "churn");
    on_memory.is_spared(&["file_fault_storm"], "faults.anon", 20_000.0);

    warm("warm-scan", "scan").is_spared(&["file_fault_storm"], "faults.file", 10.0);
    plain("few-faults", "touch --faults 2000").is_spared(
        &["anon_fault_storm"],
        "faults.anon",
        2000.0,
    );
}

#[test]
fn fault_convoy() {
    let finding = cold("convoy", "mutex --threads 8 --file", 64).has("fault_convoy");
    within("threads", finding.number("figures.threads"), 2.0..=8.0);
    plain("crowded-mutex", "mutex --threads 8").is_spared(&["fault_convoy"], "seconds.futex", 8.0);
    // One waiter is a pipeline.
    cold("pipeline", "chain --waiters 1 --file", 64).is_spared(
        &["fault_convoy"],
        "futex_behind.file_fault",
        0.1,
    );
}

#[test]
fn a_mutex_whose_holder_computes() {
    let saved = plain("mutex", "mutex");
    assert_eq!(saved.is("lock_contention").text("reason"), "mutex");
    saved.is_spared(&["fault_convoy"], "futex_behind.on_cpu", 1.0);
}

#[test]
fn mmap_lock_contention() {
    let kind = ["mmap_lock_contention"];
    plain("mappers", "map-lock --threads 8").is(kind[0]);
    plain("one-mapper", "map-lock --threads 1").is_spared(&kind, "faults.anon", 1000.0);
    plain("inode-lock", "inode-lock").is_spared(&kind, "seconds.kernel_lock", 0.1);
}

#[test]
fn read_amplification() {
    let kind = ["read_amplification"];
    let scan = |name, options| cold(name, &format!("scan --chill {options}"), 256);
    let finding = scan("sparse-scan", "--stride 1024").is(kind[0]);
    mentions(finding.text("advice"), &["MADV_RANDOM"]);
    scan("sparse-scan-advised", "--stride 1024 --advice random").is_spared(
        &kind,
        "faults.major",
        64.0,
    );
    scan("dense-scan", "--stride 1").is_spared(&kind, INSERTED, mib(64));
}

#[test]
fn executor_stall() {
    let kind = ["executor_stall"];
    let service =
        |name: &str, options: &str| cold(name, &format!("executor --block-kib 8192 {options}"), 64);
    for (name, load) in [
        ("light-executor", "--tasks 1 --pause-ms 20"),
        ("busy-executor", "--tasks 8"),
    ] {
        service(name, load).is(kind[0]);
        let mended = service(
            &format!("{name}-mended"),
            &format!("{load} --spawn-blocking"),
        );
        mended.is_spared(&kind, "seconds.disk_io", 0.05);
    }
    cold("direct-read", "read --direct", 64).is_spared(&kind, "seconds.disk_io", 0.5);
}

#[test]
fn cpu_starved() {
    let crowd = plain(
        "crowd",
        &format!("spin --threads {}", 4 * env::cpus().len()),
    );
    assert_eq!(crowd.is("cpu_starved").text("reason"), "oversubscribed");

    let throttled = scene("quota", |stage| {
        let quota = Cgroup::cpu(0.2);
        stage.engine(Workload::new("spin").inside(&quota))
    });
    let (finding, engine) = (throttled.is("cpu_starved"), throttled.process("engine"));
    assert_eq!(
        (finding.text("reason"), finding.number("figures.quota_cpus")),
        ("quota", 0.2)
    );
    assert_eq!(finding.at("subject"), engine.at("cpu_limit.cgroup"));

    let elbowed = scene("elbowed", |stage| {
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
    cold("disk-bound", "read --direct --block-kib 8192", 64).is("disk_bound");
    cold(
        "read-and-compute",
        "read --direct --block-kib 64 --work-micros 50000",
        64,
    )
    .is_spared(&["disk_bound"], "block_io.read_bytes", mib(1));
}

#[test]
fn a_rule_without_its_figure_is_not_judged_and_the_verdict_says_so() {
    let blind = |name, flags: [&str; 2], words| {
        scene(name, |stage| {
            let cast = Cast::new([("engine", Workload::new(words))]);
            let attribute = stage.attribute().args(flags).pids(cast.all());
            cast.play_under(attribute, |cast| cast.run(&["engine"]));
        })
    };
    // The load of "anon-storm".
    for (saved, why) in [
        (
            blind(
                "storm-unsampled",
                ["--disable-hook", "sample"],
                "touch --seconds 2",
            ),
            "on_cpu_in was not measured",
        ),
        (
            blind(
                "storm-undersampled",
                ["--sample-rate", "1"],
                "touch --seconds 2",
            ),
            "--sample-rate",
        ),
    ] {
        assert_eq!(saved.kinds("engine"), [""; 0]);
        let kinds = saved.report.list("not_judged");
        let kinds = Vec::from_iter(kinds.iter().map(|it| it.text("kind")));
        assert_eq!(
            kinds,
            [
                "page_cache_contention",
                "file_fault_storm",
                "anon_fault_storm"
            ]
        );
        mentions(saved.report.text("not_judged.2.why"), &[why]);
        mentions(
            saved.report.text("verdict"),
            &["3 of the", "could not be judged"],
        );
        mentions(&saved.text, &["Not judged", "anon_fault_storm", why]);
        mentions(&shown(&saved.file, "html"), &["could not be judged", why]);
    }
}
