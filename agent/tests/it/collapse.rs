//! The mmap collapse, with a real engine: pyarrow processes that leave their cgroup little cache.

use std::process::Command;

use crate::support::attribute::Attribute;
use crate::support::cgroup::Cgroup;
use crate::support::check::{self, fits_one_screen, mentions, near, sum, within};
use crate::support::files::Scratch;
use crate::support::json::Json;
use crate::support::workload::{Gated, Workload};
use crate::support::{MIB, env, process, serial};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/arrow_scan.py");

fn generate(scratch: &Scratch, files: usize) {
    let mut python = env::python();
    python.args([SCRIPT, "generate", "--files", &files.to_string()]);
    process::run(python.arg(scratch.path())).expect_code(0);
}

/// An engine of eight threads over two files of its own, in `cgroup` from its first instruction.
fn engine(scratch: &Scratch, cgroup: &Cgroup, number: usize, options: &str) -> Gated {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"echo 0 >"$0/cgroup.procs" && exec "$@""#]);
    shell
        .arg(cgroup.directory())
        .arg(env::python().get_program());
    shell.args([SCRIPT, "scan"]);
    shell.args([0, 1].map(|file| scratch.join(format!("part-{}.arrow", 2 * number + file))));
    Workload::under(shell, options).ready()
}

#[test]
fn one_screen_names_the_thrash_and_blames_nothing_else() {
    let _turn = serial();
    let scratch = Scratch::new();
    generate(&scratch, 8);
    let cgroup = Cgroup::memory(None);
    let engines = [0, 1, 2, 3].map(|number| engine(&scratch, &cgroup, number, "--seconds 6"));
    let used = std::fs::read_to_string(cgroup.file("memory.usage_in_bytes", "memory.current"));
    let cache = cgroup.stat("memory.stat", "cache", "file") as u64;
    let limit = used.unwrap().trim().parse::<u64>().unwrap() - cache + 20 * MIB;
    cgroup.limit_memory(limit);

    let watch = |attribute: Attribute| {
        attribute
            .args(["--cgroup"])
            .args([cgroup.directory()])
            .watch()
    };
    let (text, json) = (watch(Attribute::text()), watch(Attribute::json()));
    engines.iter().for_each(Gated::go);
    engines.iter().for_each(|engine| drop(engine.truth()));
    let (text, report) = (text.stop(), json.report());
    println!("{text}");

    fits_one_screen(&text);
    let verdict: Vec<_> = text.lines().take(6).collect();
    mentions(&verdict.join("\n"), &["thrash"]);
    mentions(
        &text,
        &[
            "part-",
            ".arrow",
            "for cache",
            "busy thread",
            "reclaim",
            "no culprit",
        ],
    );

    let findings = report.list("findings");
    assert_eq!(findings[0].text("kind"), "page_cache_thrash");
    assert_eq!(findings[0].list("pids").len(), 4);
    for finding in findings {
        let misleads =
            ["disk_bound", "fault_convoy", "noisy_neighbour"].contains(&finding.text("kind"));
        assert!(!misleads && finding.at("culprit").is_null(), "{finding}");
    }
    let mismatch = report.find("reconciliation", "agrees", false);
    assert!(mismatch.is_none(), "{}", report.at("reconciliation"));
    let processes = report.list("processes");
    processes.iter().for_each(check::adds_up);
    let room = processes[0].number("memory.cgroup.cache_room_bytes") / MIB as f64;
    within("MiB left for cache", room, 10.0..=25.0);
    near(
        "refaults",
        sum(&processes, "page_cache.refault_bytes"),
        cgroup.refault_bytes(),
        10.0,
    );
}

#[test]
fn a_cold_scan_and_a_warm_one_are_told_apart() {
    let _turn = serial();
    let scratch = Scratch::new();
    generate(&scratch, 8);
    let scan = || -> Json {
        let mut python = env::python();
        python.args([SCRIPT, "scan"]);
        python.args((0..8).map(|file| scratch.join(format!("part-{file}.arrow"))));
        let engine = Workload(python).ready();
        let watching = Attribute::json().pids([&engine]).watch();
        engine.run();
        watching.report()
    };
    let (cold, warm) = (scan(), scan());
    let wanted = (8 * 64 * MIB * 6 / 16) as f64;
    within(
        "cold",
        cold.number("processes.0.page_cache.inserted_bytes"),
        wanted..,
    );
    within(
        "warm",
        warm.number("processes.0.page_cache.inserted_bytes"),
        ..0.02 * wanted,
    );
    assert!(cold.text("processes.0.files.0.path").ends_with(".arrow"));
    cold.entry("findings", "kind", "cold_file_faults");
    assert!(warm.find("findings", "kind", "cold_file_faults").is_none());
}
