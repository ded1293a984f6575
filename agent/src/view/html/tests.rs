use super::render;
use crate::model::{
    Attribution, Cause, Check, Figure, FileId, Loss, Name, Origin, ProcessId, Slice, Stacks,
};

fn busy() -> Attribution {
    let mut report = Attribution::default();
    report.window.duration_ns = 1_000_000_000;
    let process = report.window.processes.entry(ProcessId(2)).or_default();
    (process.name, process.target) = (Name::new("<b>engine"), true);
    process.usage.time_ns[Cause::OnCpu] = 1_000_000_000;
    process.files.entry(FileId::default()).or_default();
    report.timeline.push(Slice::default());
    report
}

#[test]
fn a_window_with_nothing_in_it_makes_a_page() {
    let report = Attribution {
        stacks: Some(Stacks::default()),
        ..Attribution::default()
    };
    for report in [report, busy()] {
        let page = render(&report, "<b>verdict").unwrap();
        assert!(page.contains("&lt;b&gt;verdict") && !page.contains("<b>"));
        assert!(!page.contains("NaN") && !page.contains("inf%"));
    }
}

#[test]
fn a_figure_that_was_not_measured_is_never_zero() {
    let mut report = busy();
    for figure in Figure::ALL {
        let source = Origin::Missing("its hook is off".to_owned());
        report.window.sources.0.insert(figure, source);
    }
    report
        .window
        .processes
        .values_mut()
        .for_each(|p| p.private_bytes = 1);
    let page = render(&report, "").unwrap();
    assert!(page.contains(r#"title="its hook is off">n&#x2f;a<"#));
    assert!(!page.contains(">0 B"));
}

#[test]
fn losses_and_mismatches_are_shown() {
    let mut report = busy();
    assert!(!render(&report, "").unwrap().contains("incomplete"));
    report.window.losses[Loss::Files] = 3;
    report.checks.push(Check {
        figure: "faults",
        ledger: 10.0,
        kernel: 25.0,
        agrees: false,
    });
    let page = render(&report, "").unwrap();
    assert!(page.contains("incomplete") && page.contains("files (3)"));
    assert!(page.contains("faults is 10 here, but 25 in"));
}

#[test]
fn a_day_long_window_makes_a_page_of_bounded_size() {
    let mut report = busy();
    let second = |at: u64| Slice {
        start_ns: at * 1_000_000_000,
        duration_ns: 1_000_000_000,
        active_ns: [1_000_000; Cause::COUNT].into(),
        ..Slice::default()
    };
    report.timeline = (0..86_400).map(second).collect();
    let page = render(&report, "").unwrap();
    assert!(page.len() < 500_000 && page.contains("to 86400.0 s"));
}
