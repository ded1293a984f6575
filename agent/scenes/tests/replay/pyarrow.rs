//! The mmap collapse, with a real engine.

use pagestall_scenes::{Stage, scene};
use pagestall_testkit::check::mentions;
use pagestall_testkit::loads::pyarrow;

#[test]
fn one_screen_names_the_thrash_and_blames_nothing_else() {
    let saved = scene("page-cache/pyarrow-collapse", |stage| {
        _ = pyarrow::collapse(stage, stage.attribute())
    });
    mentions(saved.text.lines().next().unwrap(), &["thrash"]);
    let words = [
        "part-",
        ".arrow",
        "left for cache",
        "busy thread",
        "reclaim",
        "no culprit",
    ];
    mentions(&saved.text, &words);

    let findings = saved.report.list("findings");
    assert_eq!(findings[0].text("kind"), "page_cache_thrash");
    assert!(findings[0].list("pids").len() == 4 && findings[0].at("reason").is_null());
    for finding in findings {
        let misleads =
            ["disk_bound", "fault_convoy", "noisy_neighbour"].contains(&finding.text("kind"));
        assert!(!misleads && finding.at("culprit").is_null(), "{finding}");
    }
}

#[test]
fn a_cold_scan_and_a_warm_one_are_told_apart() {
    let scan = |stage: &Stage, times| {
        pyarrow::generate(stage);
        (0..times).for_each(|_| _ = pyarrow::scan(stage, stage.attribute()));
    };
    let cold = scene("page-cache/pyarrow-cold", |stage| scan(stage, 1));
    let finding = cold.report.entry("findings", "kind", "cold_file_faults");
    assert!(finding.text("subject").ends_with(".arrow"));
    let warm = scene("page-cache/pyarrow-warm", |stage| scan(stage, 2));
    assert!(warm.report.number("processes.0.faults.file") > 50.0);
    assert!(
        warm.report
            .find("findings", "kind", "cold_file_faults")
            .is_none()
    );
}
