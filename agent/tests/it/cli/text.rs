//! The text report.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::attribute::Attribute;
use crate::support::check::{fits_one_screen, inert, mentions};
use crate::support::files::Scratch;
use crate::support::names::HOSTILE;
use crate::support::serial;
use crate::support::workload::{Gated, Workload};

fn text_of(attribute: Attribute, workloads: &[Gated]) -> String {
    let watching = attribute.pids(workloads).watch();
    workloads.iter().for_each(Gated::go);
    workloads.iter().for_each(|workload| drop(workload.truth()));
    let text = watching.stop();
    println!("{text}");
    inert(&text);
    fits_one_screen(&text);
    text
}

#[test]
fn it_shows_causes_threads_and_files_with_parked_time_set_apart() {
    let _turn = serial();
    let scratch = Scratch::new();
    let scan = Workload::new("scan --advice random --chill --parked 64 --seconds 1.5");
    let scan = scan
        .arg(scratch.cold_file("orders.arrow", 16))
        .named("engine")
        .ready();
    let text = text_of(Attribute::text(), &[scan]);
    mentions(
        &text,
        &["engine", "scanner", "orders.arrow", "parked", "/s", "█"],
    );
    let opening: Vec<_> = text.lines().take(6).collect();
    mentions(&opening.join("\n"), &["fault"]);
}

#[test]
fn many_processes_long_paths_and_many_findings_still_fit() {
    let _turn = serial();
    let scratch = Scratch::new();
    let long = "a-very-long-directory-name-".repeat(6);
    std::fs::create_dir(scratch.join(&long)).unwrap();
    let workloads = (0..24).map(|number| {
        let file = scratch.cold_file(format!("{long}/{}-{number}", "file".repeat(30)), 4);
        let workload = match number % 6 {
            0 => Workload::new("scan --threads 2 --advice random --chill").arg(file),
            1 => Workload::new("mutex --file").arg(file),
            2 => Workload::new("executor").arg(file),
            3 => Workload::new("read --direct").arg(file),
            4 => Workload::new("map-lock"),
            _ => Workload::new("touch"),
        };
        workload
            .arg("--seconds=2")
            .named(format!("service-{number:07}"))
            .ready()
    });
    text_of(Attribute::text(), &workloads.collect::<Vec<_>>());
}

#[test]
fn the_whole_host_fits() {
    let _turn = serial();
    let _busy = Workload::new("spin --threads 16").named("busiest").start();
    let text = Attribute::text()
        .args(["--duration", "1"])
        .run()
        .expect_code(0)
        .stdout;
    // The text is not shown on failure, since it describes processes that are not the test's.
    assert!(text.contains("busiest"));
    assert!(text.lines().count() <= 48 && text.lines().all(|line| line.chars().count() <= 100));
}

#[test]
fn hostile_names_stay_text() {
    let _turn = serial();
    let scratch = Scratch::new();
    let shown = [
        "bytes",
        "quote",
        "FORGED",
        "a) R 1 (b;c",
        "<script>",
        "[2J",
        "31m",
    ];
    for ((bytes, _), shown) in HOSTILE.into_iter().zip(shown) {
        let name = OsStr::from_bytes(bytes);
        let scan = Workload::new("scan --advice random --chill --seconds 0.6");
        let text = text_of(
            Attribute::text(),
            &[scan.arg(scratch.cold_file(name, 4)).named(name).ready()],
        );
        // Once as the process, and once as the file.
        assert!(text.matches(shown).count() >= 2, "{text}");
        assert!(!text.contains("\nFORGED"), "{text}");
    }
}

#[test]
fn a_missing_figure_is_not_shown_as_zero() {
    let _turn = serial();
    let scratch = Scratch::new();
    let read = Workload::new("read --passes 1").arg(scratch.cold_file("data", 16));
    let attribute = Attribute::text().args(["--disable-hook", "insert,sample"]);
    mentions(
        &text_of(attribute, &[read.ready()]),
        &["n/a", "--disable-hook"],
    );
}

#[test]
fn losses_are_shown() {
    let _turn = serial();
    let scratch = Scratch::new();
    let add = |scan: Workload, number: u32| scan.arg(scratch.cold_file(number.to_string(), 1));
    let scan = (0..48).fold(Workload::new("scan --passes 1"), add);
    let attribute = Attribute::text().args(["--table-size", "8"]);
    mentions(
        &text_of(attribute, &[scan.ready()]),
        &["incomplete", "--table-size"],
    );
}
