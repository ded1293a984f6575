//! Processes that start, exec and exit inside the window, and those in a PID namespace.

use std::process::Command;
use std::sync::LazyLock;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::{self, near, within};
use pagestall_testkit::files::{Scratch, chill};
use pagestall_testkit::json::Json;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{env, serial};

struct Family {
    report: Json,
    parent: Json,
    successor: Json,
    program: String,
}

fn children() -> usize {
    if env::in_guest() { 60 } else { 500 }
}

/// A shell that runs a parent of many children, and then a process whose second thread calls exec.
static FAMILY: LazyLock<Family> = LazyLock::new(|| {
    let _turn = serial();
    let scratch = Scratch::new();
    let program = scratch.join("cold-program");
    std::fs::copy(env::workload(), &program).unwrap();
    chill(&program);
    let script = format!(
        r#""$0" --name parent spawn --count {} --pages 1000 --unique --prefix child- &&
           "$0" --name founder thread-exec --pages 5000 -- "$1" touch --faults 5000; exit"#,
        children()
    );
    let attribute = Attribute::json().args(["--", "sh", "-c", &script]);
    let finished = attribute
        .args([env::workload(), &program])
        .run()
        .expect_code(0);
    let mut truths = finished
        .stderr
        .lines()
        .filter(|line| line.starts_with('{'))
        .map(Json::parse);
    Family {
        report: Json::parse(&finished.stdout),
        parent: truths.next().unwrap(),
        successor: truths.next().unwrap(),
        program: program.to_str().unwrap().into(),
    }
});

fn process_of(truth: &Json) -> Json {
    FAMILY
        .report
        .entry("processes", "pid", truth.at("pid").clone())
}

fn faults_of(truth: &Json, whose: &str) -> f64 {
    truth.number(&format!("{whose}minor_faults")) + truth.number(&format!("{whose}major_faults"))
}

#[test]
fn the_command_and_all_its_descendants_are_listed() {
    let processes = FAMILY.report.list("processes");
    assert_eq!(processes.len(), children() + 3);
    assert_eq!(
        FAMILY.report.at("complete"),
        true,
        "{}",
        FAMILY.report.at("losses")
    );
    for process in processes {
        assert_eq!(process.at("exited"), true, "{process}");
        near_enough(&process);
    }
}

/// A process of a few milliseconds is too short for a bound on its share of `other`.
fn near_enough(process: &Json) {
    let (parts, whole) = (process.total("seconds"), process.number("thread_seconds"));
    assert!((parts - whole).abs() <= 0.005 * whole, "{process}");
}

#[test]
fn short_lived_children_keep_their_figures_and_names() {
    let child = |number| {
        FAMILY
            .report
            .entry("processes", "name", format!("child-{number}"))
    };
    let children: Vec<_> = (0..children()).map(child).collect();
    let faults: Vec<_> = children.iter().map(check::faults).collect();
    near(
        "children's faults",
        faults.iter().sum(),
        faults_of(&FAMILY.parent, "life.children_"),
        1.0,
    );
    within(
        "the fewest",
        faults.into_iter().fold(f64::MAX, f64::min),
        1000.0..,
    );
    let other = check::sum(&children, "seconds.other") / check::sum(&children, "thread_seconds");
    within("their share of other", other, ..0.02);
    assert_eq!(process_of(&FAMILY.parent).text("name"), "parent");
}

#[test]
fn a_thread_that_calls_exec_keeps_its_figures_and_names() {
    let process = process_of(&FAMILY.successor);
    check::adds_up(&process);
    assert_eq!(process.text("name"), "cold-program");
    near(
        "faults",
        check::faults(&process),
        faults_of(&FAMILY.successor, "life."),
        1.0,
    );
    process.entry("threads", "name", "founder");
}

#[test]
fn a_program_is_marked_as_code() {
    let file = process_of(&FAMILY.successor).entry("files", "path", &*FAMILY.program);
    assert_eq!(file.at("code"), true);
    assert!(file.number("inserted_bytes") > 0.0);
}

#[test]
fn inside_a_pid_namespace_pids_are_the_callers() {
    let _turn = serial();
    let mut inside = Command::new("unshare");
    inside
        .args(["--pid", "--kill-child", "--mount-proc"])
        .arg(env::binary());
    let attribute = Attribute::under(inside).args(["attribute", "--format", "json"]);
    let (report, truth) = attribute.command(&Workload::new("touch --faults 10000").named("inner"));
    assert_eq!(report.list("processes").len(), 1);
    let process = report.entry("processes", "pid", truth.at("pid").clone());
    within("its pid", truth.number("pid"), ..100.0);
    assert_eq!(process.text("name"), "inner");
    check::adds_up(&process);
    near(
        "faults",
        check::faults(&process),
        faults_of(&truth, "life."),
        1.0,
    );
}
