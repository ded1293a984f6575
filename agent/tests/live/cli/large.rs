//! More processes than a report has room for. The memory that it takes belongs to the benchmarks.

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::{self, near, sum};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::run;
use pagestall_testkit::serial;
use pagestall_testkit::workload::Workload;

#[test]
fn thousands_of_children_are_folded_with_their_totals_whole() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (saved, parent) = (
        scratch.join("saved"),
        Workload::new("spawn --count 6000 --pages 4").ready(),
    );
    let watching = Attribute::json().pids([&parent]).saving(&saved).watch();
    let truth = parent.run();
    watching.wait_for_windows(3);
    let live = watching.stop();

    let report = Json::parse(&live);
    let mut children = report.list("processes");
    children.retain(|process| process.text("name") == "child");
    assert!(children.len() <= 4097, "{}", children.len());
    assert_eq!(sum(&children, "process_count"), 6000.0);
    near(
        "faults",
        children.iter().map(check::faults).sum(),
        truth.number("run.children_minor_faults"),
        1.0,
    );
    assert!(
        live == run(pagestall_testkit::saved::report(&saved).arg("--format=json"))
            .expect_code(0)
            .stdout
    );
}
