//! The mmap collapse, with a real engine: pyarrow processes that leave their cgroup little cache.
//! Here are its figures; `replay::engine` has its findings.

use std::process::Command;

use crate::support::attribute::Attribute;
use crate::support::cgroup::{Cgroup, counter};
use crate::support::check::{self, near, sum, within};
use crate::support::files::Scratch;
use crate::support::json::Json;
use crate::support::workload::{Gated, Workload};
use crate::support::{MIB, env, process, serial};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/arrow_scan.py");

/// Eight files of 64 MiB.
pub fn generate(scratch: &Scratch) {
    process::run(env::python().args([SCRIPT, "generate"]).arg(scratch.path())).expect_code(0);
}

/// An engine of eight threads over two files of its own, in `cgroup` from its first instruction.
fn engine(scratch: &Scratch, cgroup: &Cgroup, number: usize) -> Gated {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"echo 0 >"$0/cgroup.procs" && exec "$@""#]);
    shell
        .arg(cgroup.directory())
        .arg(env::python().get_program());
    shell.args([SCRIPT, "scan"]);
    shell.args([0, 1].map(|file| scratch.join(format!("part-{}.arrow", 2 * number + file))));
    Workload::under(shell, "--seconds 6").ready()
}

/// Four engines with 20 MiB of cache. Gives the report, and the kernel's count of refaults.
pub fn collapse(scratch: &Scratch, attribute: Attribute) -> (Json, f64) {
    generate(scratch);
    let cgroup = Cgroup::memory(None);
    let engines = [0, 1, 2, 3].map(|number| engine(scratch, &cgroup, number));
    let used = std::fs::read_to_string(cgroup.file("memory.usage_in_bytes", "memory.current"));
    let cache = cgroup.stat("memory.stat", "cache", "file") as u64;
    cgroup.limit_memory(used.unwrap().trim().parse::<u64>().unwrap() - cache + 20 * MIB);
    let watching = attribute
        .args(["--cgroup"])
        .args([cgroup.directory()])
        .watch();
    engines.iter().for_each(Gated::go);
    engines.iter().for_each(|engine| drop(engine.truth()));
    (watching.report(), cgroup.refault_bytes())
}

/// One pass over all the files. Gives the report, and the kernel's count of the bytes read.
pub fn scan(scratch: &Scratch, attribute: Attribute) -> (Json, f64) {
    let mut python = env::python();
    python.args([SCRIPT, "scan"]);
    python.args((0..8).map(|file| scratch.join(format!("part-{file}.arrow"))));
    let engine = Workload(python).ready();
    let read = || counter(format!("/proc/{}/io", engine.pid()), "read_bytes:");
    let (watching, before) = (attribute.pids([&engine]).watch(), read());
    engine.run();
    (watching.report(), read() - before)
}

#[test]
fn the_collapse_agrees_with_the_kernel() {
    let _turn = serial();
    let (report, refault_bytes) = collapse(&Scratch::new(), Attribute::json());
    check::reconciles(&report);
    let processes = report.list("processes");
    processes.iter().for_each(check::adds_up);
    let room = processes[0].number("memory.cgroup.cache_room_bytes") / MIB as f64;
    within("MiB left for cache", room, 10.0..=25.0);
    near(
        "refaults",
        sum(&processes, "page_cache.refault_bytes"),
        refault_bytes,
        10.0,
    );
}

#[test]
fn a_cold_scan_and_a_warm_one_insert_what_they_read() {
    let (_turn, scratch) = (serial(), Scratch::new());
    generate(&scratch);
    let [cold, warm] = [(); 2].map(|()| scan(&scratch, Attribute::json()));
    let wanted = (8 * 64 * MIB * 6 / 16) as f64;
    within("read cold", cold.1, wanted..);
    assert!(cold.0.text("processes.0.files.0.path").ends_with(".arrow"));
    // Nothing promises that every page of the first is still cached for the second.
    for (report, read) in [cold, warm] {
        let inserted = report.number("processes.0.page_cache.inserted_bytes");
        within(
            "inserted",
            inserted,
            read - 0.02 * wanted..=read + 0.02 * wanted,
        );
    }
}
