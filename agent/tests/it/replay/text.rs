//! The text report, where it is hardest to fit or to keep inert.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::{report, scene, shown};
use crate::support::attribute::Attribute;
use crate::support::check::mentions;
use crate::support::json::Json;
use crate::support::names::HOSTILE;
use crate::support::process::run;
use crate::support::workload::{Gated, Workload};

fn watch(attribute: Attribute, workloads: &[Gated]) {
    let watching = attribute.watch();
    workloads.iter().for_each(Gated::go);
    workloads.iter().for_each(|workload| drop(workload.truth()));
    watching.stop();
}

#[test]
fn many_processes_long_paths_and_many_findings_still_fit() {
    let saved = scene("many-services", |stage| {
        let long = "a-very-long-directory-name-".repeat(6);
        std::fs::create_dir(stage.join(&long)).unwrap();
        let workloads = Vec::from_iter((0..24).map(|number| {
            let file = stage.cold_file(format!("{long}/{}-{number}", "file".repeat(30)), 4);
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
        }));
        watch(stage.attribute().pids(&workloads), &workloads);
    });
    assert_eq!(saved.report.list("processes").len(), 24);
    mentions(&saved.text, &["more in --format json", "…"]);
}

#[test]
fn the_whole_host_fits_and_can_be_narrowed() {
    let saved = scene("whole-host", |stage| {
        let busy = Workload::new("spin --threads 16 --seconds 1").named("busiest-of-them-all");
        let quiet = Workload::new("nap --seconds 1").named("quiet");
        watch(stage.attribute(), &[busy.ready(), quiet.ready()]);
    });
    mentions(&saved.text, &["the whole host", "busiest"]);
    assert!(saved.kinds("pagestall").is_empty());
    if !saved.is_live {
        let named = run(report(&saved.file).arg("--name=pagestall")).expect_code(0);
        mentions(&named.stdout, &["cpu_starved"]);
    }
    let pid = saved.process("quiet").at("pid").to_string();
    // The kernel keeps 15 bytes of a name.
    for (flags, name) in [
        (["--pid", &pid], "quiet"),
        (["--name", "busiest-of-them-all"], "busiest-of-them"),
    ] {
        let json = run(report(&saved.file).args(flags).arg("--format=json")).expect_code(0);
        let narrowed = Json::parse(&json.stdout);
        assert!(narrowed.list("processes") == [saved.process(name)]);
        assert_eq!(narrowed.list("findings").len(), saved.kinds(name).len());
    }
    let refused = run(report(&saved.file).args(["--name", "nobody"])).expect_code(1);
    mentions(
        &refused.stderr,
        &["no watched process", "busiest-of-them (pid"],
    );
}

#[test]
fn hostile_names_stay_text() {
    let saved = scene("hostile-names", |stage| {
        let workloads = HOSTILE.map(|(bytes, _)| {
            let name = OsStr::from_bytes(bytes);
            let scan = Workload::new("scan --advice random --chill --seconds 1");
            scan.arg(stage.cold_file(name, 4)).named(name).ready()
        });
        watch(stage.attribute().pids(&workloads), &workloads);
    });
    crate::support::check::inert(&shown(&saved.file, "json"));
    let parts = [
        "bytes",
        "quote",
        "FORGED",
        "a) R 1 (b;c",
        "<script>",
        "[2J",
        "31m",
    ];
    for ((bytes, _), part) in HOSTILE.into_iter().zip(parts) {
        let mut command = report(&saved.file);
        let text = run(command.arg("--name").arg(OsStr::from_bytes(bytes)))
            .expect_code(0)
            .stdout;
        crate::support::check::inert(&text);
        let (_, tables) = text.split_once("\nFiles").unwrap();
        // Once as the file, and once as a thread.
        assert!(
            tables.matches(part).count() >= 2 && !text.contains("\nFORGED"),
            "{text}"
        );
    }
}

#[test]
fn a_missing_figure_is_not_shown_as_zero() {
    let saved = scene("hooks-off", |stage| {
        let read = [Workload::new("read --passes 1")
            .arg(stage.cold_file("data", 16))
            .ready()];
        watch(
            stage
                .attribute()
                .args(["--disable-hook", "insert,sample"])
                .pids(&read),
            &read,
        );
    });
    mentions(
        &saved.text,
        &["inserted n/a", "split n/a", "--disable-hook"],
    );
    for figure in [
        "page_cache.inserted_bytes",
        "counters.refault_bytes",
        "on_cpu_in",
    ] {
        assert!(
            saved.report.at(&format!("processes.0.{figure}")).is_null(),
            "{figure}"
        );
    }
    saved
        .report
        .entry("not_judged", "kind", "page_cache_thrash");
}

#[test]
fn losses_are_shown() {
    let saved = scene("small-tables", |stage| {
        let add = |scan: Workload, number: u32| scan.arg(stage.cold_file(number.to_string(), 1));
        let scan = [(0..48).fold(Workload::new("scan --passes 1"), add).ready()];
        watch(
            stage.attribute().args(["--table-size", "8"]).pids(&scan),
            &scan,
        );
    });
    mentions(&saved.text, &["incomplete", "--table-size"]);
}
