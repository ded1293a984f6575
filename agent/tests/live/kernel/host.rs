//! The whole host, hostile names, and tables that are too small.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use pagestall_testkit::attribute::{Attribute, wait_for_windows};
use pagestall_testkit::cast::Cast;
use pagestall_testkit::check::{self, active_seconds, near, sum, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::names::HOSTILE;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, serial};

#[test]
fn the_whole_host_is_listed_worst_first() {
    let _turn = serial();
    let scratch = Scratch::new();
    let scan = Workload::new("scan --threads 4 --advice random --chill --seconds 1");
    let cast = Cast::new([
        ("calm", Workload::new("touch --faults 5000")),
        ("asleep", Workload::new("park --threads 16")),
        ("stalled", scan.arg(scratch.cold_file("data", 16))),
    ]);
    let scene = cast.play_under(Attribute::json(), |cast| cast.run(&["calm", "stalled"]));
    assert!(scene.strangers > 0);
    let listed = scene.report.list("processes");
    listed.iter().for_each(check::adds_up);
    let names: Vec<_> = listed.iter().map(|process| process.text("name")).collect();
    assert_eq!(names, ["stalled", "calm", "asleep"]);
    assert!(listed.is_sorted_by(|a, b| active_seconds(a) >= active_seconds(b)));
    scene.agrees("calm", "faults.minor", "run.minor_faults", 1.0);
    scene.agrees("stalled", "block_io.read_bytes", "run.read_bytes", 2.0);
}

#[test]
fn hostile_names_come_through_as_they_are() {
    let _turn = serial();
    let scratch = Scratch::new();
    let workloads = HOSTILE.map(|(bytes, _)| {
        let name = OsStr::from_bytes(bytes);
        Workload::new("scan --passes 1")
            .arg(scratch.cold_file(name, 1))
            .named(name)
            .ready()
    });
    let watching = Attribute::json().pids(&workloads).watch();
    workloads.iter().for_each(|workload| drop(workload.run()));
    let printed = watching.stop();
    check::inert(&printed);
    let report = Json::parse(&printed);
    for (workload, (_, text)) in workloads.iter().zip(HOSTILE) {
        let process = report.entry("processes", "pid", workload.pid());
        assert_eq!(process.text("name"), text);
        process.entry("threads", "name", text);
        process.entry("files", "path", scratch.join(text).to_str());
    }
    // A name with ") " in it misleads a careless reader of /proc/PID/stat.
    check::reconciles(&report);
}

#[test]
fn small_tables_keep_the_totals_and_own_up() {
    let _turn = serial();
    let scratch = Scratch::new();
    let mut many = Workload::new("scan --passes 1");
    for number in 0..48 {
        many = many.arg(scratch.cold_file(number.to_string(), 1));
    }
    let later = scratch.cold_file("later", 2);
    let cast = Cast::new([
        ("many", many),
        ("later", Workload::new("scan --passes 1").arg(&later)),
    ]);
    let saved = scratch.join("saved");
    let attribute = Attribute::json().args(["--table-size", "8"]).saving(&saved);
    let scene = cast.play_under(attribute.pids([&cast["many"], &cast["later"]]), |cast| {
        cast.run(&["many"]);
        // The first may have begun before that ended.
        wait_for_windows(&saved, 3);
        cast.run(&["later"]);
    });
    let process = scene.process("many");
    check::adds_up(&process);
    scene.agrees("many", "page_cache.inserted_bytes", "bytes", 2.0);
    scene.agrees("many", "block_io.read_bytes", "run.read_bytes", 2.0);
    let by_file = sum(&process.list("files"), "inserted_bytes");
    within(
        "by file, with 8 places for 48",
        by_file,
        ..(47 * MIB) as f64,
    );
    assert_eq!(scene.report.at("complete"), false);
    assert!(scene.report.number("losses.files") > 0.0);
    // The tables have room again by then.
    let file = scene.process("later").entry(
        "files",
        "inode",
        std::os::unix::fs::MetadataExt::ino(&later.metadata().unwrap()),
    );
    near(
        "a later file",
        file.number("inserted_bytes"),
        (2 * MIB) as f64,
        2.0,
    );
}
