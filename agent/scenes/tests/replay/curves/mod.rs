//! The miss ratio curve, on loads whose true curve is known by construction.

mod engines;
mod raise;

use std::fs;
use std::path::Path;

use pagestall_scenes::{Place, Saved, scene};
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{mentions, near, within};
use pagestall_testkit::setting::Setting;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, commands};
use serde_json::json;

use self::raise::Factors::{self, Cautious, Hopeful, Within};
use self::raise::{Raise, factor_at};

/// `words` are the pattern and the way of reading. A loop spans 112 MiB, and the others 160.
fn reuse(name: &'static str, words: &str, factors: Factors, place: Place) -> Saved {
    let in_guest = place == Place::Guest;
    let is_loop = words.starts_with("loop");
    let data_mib = if is_loop { 112 } else { 160 };
    // A fast disk gets through a loop before it has lost the least time that makes a finding.
    let watched_mib = if is_loop && !in_guest { 3200 } else { 640 };
    let raise = Raise {
        name,
        limit_mib: 64,
        data_mib: data_mib as f64,
        factors,
        place,
    };
    raise.check(|stage, cgroup, measure| {
        const SWITCH: &str = "/sys/kernel/mm/lru_gen/enabled";
        let _mglru = in_guest.then(|| Setting::new(SWITCH, "y"));
        let file = stage.cold_file("data", data_mib);
        let seed = std::cell::Cell::new(0);
        let ready = |mib| {
            let words = format!(
                "reuse {words} --disk-mib {mib} --seed {}",
                seed.replace(seed.get() + 1)
            );
            let workload = Workload::new(&words).arg(&file).inside(cgroup);
            workload.named("engine").ready()
        };
        measure(&|is_watched| {
            ready(data_mib * 3 / 2).run();
            let engine = ready(if is_watched { watched_mib } else { 224 });
            let watching = is_watched.then(|| stage.attribute().pids([&engine]).watch());
            let truth = engine.run();
            watching.map(|it| it.report());
            truth.number("run.read_bytes") / truth.number("rounds")
        });
    })
}

/// Asserts the curve that an LRU cache gives for a uniform load.
fn is_uniform(saved: &Saved, tolerance: f64) {
    let curve = &saved.report.list("memory_curves")[0];
    for mib in [80, 96, 128] {
        let truth = (160 - mib) as f64 / (160 - 64) as f64;
        let factor = factor_at(curve, (mib * MIB) as f64);
        within("factor", factor, truth - tolerance..=truth + tolerance);
    }
}

fn shape(saved: &Saved) -> String {
    let advice = saved.report.text("findings.0.advice");
    let (_, rest) = advice.split_once("`pagestall ab --like ").expect(advice);
    rest.split_once(",data=").unwrap().0.to_owned()
}

#[test]
fn uniform_loads() {
    let words = "uniform pread-random --threads 4 --blocks 60000";
    let saved = reuse("curves/curve-uniform", words, Within(0.1), Place::Host);
    is_uniform(&saved, 0.1);
    let finding = saved.is("page_cache_thrash");
    let advised = saved.report.number("memory_curves.0.advised_bytes");
    assert_eq!(finding.number("figures.advised_bytes"), advised);
    let words = format!(
        "at {} MiB instead of 64 MiB, reads fall to",
        advised / MIB as f64
    );
    mentions(&saved.text, &[&words, "Working set needs ~", ",threads=4`"]);
    assert_eq!(shape(&saved), "pread,random=16K");

    reuse(
        "curves/curve-uniform-readahead",
        "uniform pread --threads 4 --blocks 60000",
        Hopeful,
        Place::Host,
    );

    let saved = reuse(
        "curves/curve-uniform-mmap",
        "uniform mmap --blocks 60000",
        Within(0.25),
        Place::Host,
    );
    is_uniform(&saved, 0.25);
    assert_eq!(shape(&saved), "mmap,random=4K");
}

#[test]
fn skewed_loads() {
    let zipf = |name, how, tolerance| {
        reuse(
            name,
            &format!("zipf {how} --blocks 400000"),
            Within(tolerance),
            Place::Host,
        )
    };
    zipf("curves/curve-zipf", "pread-random --threads 4", 0.1);
    zipf("curves/curve-zipf-mmap", "mmap", 0.25);
    let saved = zipf("curves/curve-zipf-random", "mmap-random --threads 8", 0.25);
    assert_eq!(shape(&saved), "mmap-random,random=16K");
}

#[test]
fn a_loop_is_promised_no_gain_below_its_cliff() {
    for (name, how, blocks) in [
        ("curves/curve-loop", "pread", "3360 --block-kib 1024"),
        ("curves/curve-loop-mmap", "mmap", "3360 --block-kib 1024"),
        // A folio that is read in pieces counts as used twice, and so part of the loop stays.
        ("curves/curve-loop-pieces", "pread", "215000"),
    ] {
        let saved = reuse(
            name,
            &format!("loop {how} --blocks {blocks}"),
            Cautious,
            Place::Host,
        );
        let curve = &saved.report.list("memory_curves")[0];
        within("at 100 MiB", factor_at(curve, (100 * MIB) as f64), 0.95..);
        within("at 120 MiB", factor_at(curve, (120 * MIB) as f64), ..0.05);
        mentions(&saved.text, &["Working set needs ~"]);
        // Readahead keeps up with `pread` where the disk is faster than the copy, and nothing stalls.
        if !(saved.is_live && how == "pread" && saved.report.list("findings").is_empty()) {
            assert_eq!(shape(&saved), how);
        }
    }
}

#[test]
fn in_a_guest_with_mglru() {
    for (name, words, factors) in [
        (
            "curves/curve-mglru-uniform",
            "uniform pread --blocks 9000",
            Within(0.1),
        ),
        (
            "curves/curve-mglru-zipf",
            "zipf pread --blocks 40000",
            Within(0.1),
        ),
        (
            "curves/curve-mglru-loop",
            "loop mmap --blocks 5400",
            Cautious,
        ),
    ] {
        reuse(
            name,
            &format!("{words} --block-kib 128"),
            factors,
            Place::Guest,
        );
    }
}

fn passes(name: &str, before: u64) -> Saved {
    scene(name, |stage| {
        let (cgroup, file) = (Cgroup::memory(Some(48)), stage.cold_file("data", 384));
        let scan = |passes| {
            Workload::new(&format!("scan --passes {passes}"))
                .arg(&file)
                .inside(&cgroup)
        };
        scan(before).ready().run();
        let engine = scan(1).named("engine").ready();
        let watching = stage.attribute().pids([&engine]).watch();
        engine.run();
        watching.report();
    })
}

#[test]
fn one_pass_gets_no_size() {
    let saved = passes("curves/curve-once", 0);
    mentions(&saved.text, &["more memory would not help"]);
    assert_eq!(saved.report.at("memory_curves.0.fits_bytes"), &json!(null));

    let saved = passes("curves/curve-second-pass", 1);
    // Only the end of the first pass was seen to be evicted and reread.
    mentions(&saved.text, &["it needs at least"]);
    let fit = saved.report.number("memory_curves.0.fits_bytes");
    near("fits", fit / MIB as f64, 384.0, 15.0);
}

#[test]
fn threads_that_share_one_file_still_scan_it() {
    let saved = scene("curves/curve-shared-scan", |stage| {
        let (cgroup, file) = (Cgroup::memory(Some(128)), stage.cold_file("data", 192));
        let scan = commands::read(&file, "--reader mmap --threads 8 --repeat 5");
        let scan = pagestall_testkit::cgroup::inside(cgroup.directory(), &scan);
        let attribute = stage.attribute().args(["--"]).args([scan.get_program()]);
        attribute.args(scan.get_args()).run().expect_code(0);
    });
    assert_eq!(shape(&saved), "mmap");
}

#[test]
fn the_limit_that_is_reached_is_named_and_not_the_tightest() {
    let saved = scene("curves/curve-parent", |stage| {
        let parent = Cgroup::memory(Some(96));
        _ = fs::write(parent.directory().join("cgroup.subtree_control"), "+memory");
        let [own, other] = ["engine", "other"].map(|name| parent.child(name));
        own.limit_memory(90 * MIB);
        let hog = Workload::new("hog --mib 56 --filled")
            .inside(&other)
            .ready();
        let scan = Workload::new("scan --passes 8").arg(stage.cold_file("data", 72));
        let engine = scan.inside(&own).named("engine").ready();
        let watching = stage.attribute().pids([&engine]).watch();
        engine.run();
        watching.report();
        drop(hog);
    });
    let curve = &saved.report.list("memory_curves")[0];
    let own = saved.process("engine");
    assert_eq!(
        Path::new(own.text("cgroup")).parent(),
        Some(Path::new(curve.text("cgroup")))
    );
    near(
        "fits",
        curve.number("fits_bytes") / MIB as f64,
        56.0 + 72.0,
        10.0,
    );
}
