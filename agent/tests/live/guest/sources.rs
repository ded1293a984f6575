//! Function probes and tracepoints, watching the same run, agree with each other and the kernel.

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cast::Cast;
use pagestall_testkit::check::{self, near, sum, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{env, guest_only};

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn both_sources_agree() {
    let _turn = guest_only();
    let scratch = Scratch::new();
    let cold = |name, words| (name, Workload::new(words).arg(scratch.cold_file(name, 16)));
    let cast = Cast::new([
        ("anon", Workload::new("touch --faults 10000")),
        cold("major", "scan --advice random --passes 1"),
        cold("around", "scan --threads 4 --chill --passes 4"),
        cold("reader", "read --passes 1"),
    ]);
    let names = ["anon", "major", "around", "reader"];
    let plain = Attribute::json().args(["--tracepoints-only"]);
    let plain = plain.pids(names.map(|name| &cast[name])).watch();
    let scene = cast.play(|cast| names.iter().for_each(|name| cast.run(&[name])));
    let plain = plain.report();

    for figure in ["functions.handle_mm_fault", "functions.page_cache_insert"] {
        assert_eq!(
            scene.report.at("sources")[figure],
            "function_probes",
            "{figure}"
        );
    }
    assert_eq!(
        plain.at("sources")["page_cache.refault_bytes"],
        "tracepoints"
    );
    let without = |name| plain.entry("processes", "pid", scene.pid(name));
    assert!(without("anon").at("functions.handle_mm_fault").is_null());

    for name in ["anon", "major", "around"] {
        let (process, truth) = (scene.process(name), scene.truth(name));
        let calls = process.number("functions.handle_mm_fault.count");
        near(
            "faults by getrusage",
            calls,
            truth.number("run.minor_faults") + truth.number("run.major_faults"),
            2.0,
        );
        near(
            "faults by tracepoints",
            calls,
            check::faults(&without(name)),
            2.0,
        );
        if name != "anon" && env::kernel_has("btf_trace_mm_filemap_fault") {
            near(
                "file faults",
                process.number("faults.file"),
                without(name).number("faults.file"),
                2.0,
            );
        }
    }
    scene.agrees("major", "functions.filemap_fault.count", "pages", 2.0);
    scene.agrees("major", "functions.page_cache_insert.count", "pages", 2.0);

    for name in ["major", "around", "reader"] {
        let process = scene.process(name);
        let folios = sum(&without(name).list("page_cache.inserted_folios"), "folios");
        near(
            "inserts",
            process.number("functions.page_cache_insert.count"),
            folios,
            2.0,
        );
        let seconds = process.number("functions.page_cache_insert.seconds");
        within(
            "time inserting",
            seconds,
            1e-6..check::active_seconds(&process),
        );
    }

    // A fault's sleep lies inside filemap_fault, that inside handle_mm_fault, and that in the run.
    let major = scene.process("major");
    let nested = [
        major.number("seconds.file_fault"),
        major.number("functions.filemap_fault.seconds"),
        major.number("functions.handle_mm_fault.seconds"),
        scene.truth("major").number("seconds"),
    ];
    assert!(nested.is_sorted(), "{nested:?}");
    within("in faults", nested[2] / nested[3], 0.6..);
}
