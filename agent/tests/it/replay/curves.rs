//! The memory curve. When a scene is played, the limit is then really raised, and the reads counted.

use std::cell::RefCell;
use std::fs;
use std::path::Path;

use serde_json::json;

use self::Factors::{Cautious, Hopeful, Within};
use super::{Saved, Stage, scene, scene_in, shown};
use crate::guest::setting::Setting;
use crate::read;
use crate::support::MIB;
use crate::support::cgroup::Cgroup;
use crate::support::check::{mentions, near, within};
use crate::support::json::Json;
use crate::support::workload::Workload;

/// On the line through its points.
fn factor_at(curve: &Json, limit: f64) -> f64 {
    let points = curve.list("points").into_iter();
    let points =
        Vec::from_iter(points.map(|it| (it.number("limit_bytes"), it.number("read_factor"))));
    let pair = points.windows(2).find(|it| limit <= it[1].0);
    let [(x0, y0), (x1, y1)] = pair.unwrap().try_into().unwrap();
    y0 + (y1 - y0) * (limit - x0) / (x1 - x0)
}

/// How right the factors at 1.25, 1.5 and 2 times the limit are, as `docs/memory.md` has it.
#[derive(Clone, Copy, PartialEq)]
pub enum Factors {
    Within(f64),
    /// The kernel may keep part of a loop, so the true gain may be larger.
    Cautious,
    /// Its readahead wastes more as more is cached. They are printed, and only the fit is checked.
    Hopeful,
}

pub struct Raise {
    pub name: &'static str,
    pub limit_mib: u64,
    pub data_mib: f64,
    pub factors: Factors,
    pub in_guest: bool,
}

/// Brings the cache to a steady state, and then returns the bytes read for each unit of work. It saves a
/// watch of that if it is given `true`.
pub type Load<'a> = &'a dyn Fn(bool) -> f64;

impl Raise {
    /// `play` sets the load up in the cgroup, and hands it on.
    pub fn check(&self, play: impl FnOnce(&Stage, &Cgroup, &dyn Fn(Load))) -> Saved {
        let (truths, today) = (RefCell::new(Vec::new()), (self.limit_mib * MIB) as f64);
        let saved = scene_in(self.in_guest, self.name, |stage| {
            let cgroup = Cgroup::memory(Some(self.limit_mib));
            play(stage, &cgroup, &|load| {
                let before = load(true);
                let report = Json::parse(&shown(&stage.file(), "json"));
                let advised = report.number("memory_curves.0.advised_bytes");
                let mut limits = Vec::from([1.25, 1.5, 2.0].map(|times| times * today));
                limits.retain(|it| *it < advised);
                for limit in limits.into_iter().chain([advised]) {
                    cgroup.limit_memory(limit as u64);
                    truths.borrow_mut().push((limit, load(false) / before));
                }
            });
        });
        let curve = &saved.report.list("memory_curves")[0];
        assert!(curve.at("at_least") == false && curve.number("limit_bytes") == today);
        let room = saved
            .report
            .number("processes.0.memory.cgroup.cache_room_bytes");
        let cache_mib = (curve.number("fits_bytes") - (today - room)) / MIB as f64;
        near(
            &format!("{} fits", self.name),
            cache_mib,
            self.data_mib,
            15.0,
        );
        let mut truths = truths.into_inner();
        if let Some((_, left)) = truths.pop() {
            within(&format!("{} as advised", self.name), left, ..0.1);
        }
        for (limit, truth) in truths {
            let what = format!("{} at {}x, truly {truth:.2}", self.name, limit / today);
            let allowed = match self.factors {
                Factors::Within(most) => truth - most..=truth + most,
                Factors::Cautious => truth.min(1.0) - 0.1..=1.0,
                Factors::Hopeful => 0.0..=1.0,
            };
            within(&what, factor_at(curve, limit), allowed);
        }
        saved
    }
}

/// `words` are the pattern and the way of reading. A loop spans 112 MiB, and the others 160.
fn reuse(name: &'static str, words: &str, factors: Factors, in_guest: bool) -> Saved {
    let is_loop = words.starts_with("loop");
    let data_mib = if is_loop { 112 } else { 160 };
    // A fast disk gets through a loop before it has lost the least time that makes a finding.
    let watched_mib = if is_loop && !in_guest { 3200 } else { 640 };
    let raise = Raise {
        name,
        limit_mib: 64,
        data_mib: data_mib as f64,
        factors,
        in_guest,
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

/// What an LRU cache gives, by the load's construction.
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
    let saved = reuse("curve-uniform", words, Within(0.1), false);
    is_uniform(&saved, 0.1);
    let finding = saved.is("page_cache_thrash");
    let advised = saved.report.number("memory_curves.0.advised_bytes");
    assert_eq!(finding.number("figures.advised_bytes"), advised);
    let words = format!(
        "at {} MiB instead of 64 MiB, reads fall to",
        advised / MIB as f64
    );
    mentions(&saved.text, &[&words, "Cache size fits in", ",threads=4`"]);
    assert_eq!(shape(&saved), "pread,random=16K");

    reuse(
        "curve-uniform-readahead",
        "uniform pread --threads 4 --blocks 60000",
        Hopeful,
        false,
    );

    let saved = reuse(
        "curve-uniform-mmap",
        "uniform mmap --blocks 60000",
        Within(0.25),
        false,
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
            false,
        )
    };
    zipf("curve-zipf", "pread-random --threads 4", 0.1);
    zipf("curve-zipf-mmap", "mmap", 0.25);
    let saved = zipf("curve-zipf-random", "mmap-random --threads 8", 0.25);
    assert_eq!(shape(&saved), "mmap-random,random=16K");
}

#[test]
fn a_loop_is_promised_no_gain_below_its_cliff() {
    for (name, how, blocks) in [
        ("curve-loop", "pread", "3360 --block-kib 1024"),
        ("curve-loop-mmap", "mmap", "3360 --block-kib 1024"),
        // A folio that is read in pieces counts as used twice, and so part of the loop stays.
        ("curve-loop-pieces", "pread", "215000"),
    ] {
        let saved = reuse(
            name,
            &format!("loop {how} --blocks {blocks}"),
            Cautious,
            false,
        );
        let curve = &saved.report.list("memory_curves")[0];
        within("at 100 MiB", factor_at(curve, (100 * MIB) as f64), 0.95..);
        within("at 120 MiB", factor_at(curve, (120 * MIB) as f64), ..0.05);
        mentions(&saved.text, &["Cache size fits in"]);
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
            "curve-mglru-uniform",
            "uniform pread --blocks 9000",
            Within(0.1),
        ),
        ("curve-mglru-zipf", "zipf pread --blocks 40000", Within(0.1)),
        ("curve-mglru-loop", "loop mmap --blocks 5400", Cautious),
    ] {
        reuse(name, &format!("{words} --block-kib 128"), factors, true);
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
    let saved = passes("curve-once", 0);
    mentions(&saved.text, &["more memory would not help"]);
    assert_eq!(saved.report.at("memory_curves.0.fits_bytes"), &json!(null));

    let saved = passes("curve-second-pass", 1);
    // Only the end of the first pass was seen to leave, and to come back.
    mentions(&saved.text, &["it needs at least"]);
    let fit = saved.report.number("memory_curves.0.fits_bytes");
    near("fits", fit / MIB as f64, 384.0, 15.0);
}

#[test]
fn threads_that_share_one_file_still_scan_it() {
    let saved = scene("curve-shared-scan", |stage| {
        let (cgroup, file) = (Cgroup::memory(Some(128)), stage.cold_file("data", 192));
        let scan = read::command(&file, "--reader mmap --threads 8 --repeat 5");
        let scan = read::inside(cgroup.directory(), &scan);
        let attribute = stage.attribute().args(["--"]).args([scan.get_program()]);
        attribute.args(scan.get_args()).run().expect_code(0);
    });
    assert_eq!(shape(&saved), "mmap");
}

#[test]
fn the_limit_that_is_reached_is_named_and_not_the_tightest() {
    let saved = scene("curve-parent", |stage| {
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
