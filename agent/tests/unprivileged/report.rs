//! `report` on saved files: what it prints, and how its flags narrow that.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use pagestall_testkit::check::{inert, kinds, mentions};
use pagestall_testkit::json::Json;
use pagestall_testkit::names::HOSTILE;
use pagestall_testkit::process::run;
use pagestall_testkit::saved::{self, report, shown};

/// The replay tests render these files through the library.
#[test]
fn the_command_prints_the_text_that_is_kept_beside_each_file() {
    let mut files = saved::all();
    files.retain(|file| file.with_extension("txt").exists());
    assert!(files.len() > 100);
    for file in files {
        let kept = fs::read_to_string(file.with_extension("txt")).unwrap();
        assert!(shown(&file, "text") == kept, "{file:?}");
    }
}

#[test]
fn the_whole_host_can_be_narrowed() {
    let file = saved::file("views/whole-host");
    let whole = Json::parse(&shown(&file, "json"));
    let process = |name: &str| whole.entry("processes", "name", name);
    let named = run(report(&file).arg("--name=pagestall")).expect_code(0);
    mentions(&named.stdout, &["cpu_starved"]);
    let pid = process("quiet").at("pid").to_string();
    // The kernel keeps 15 bytes of a name.
    for (flags, name) in [
        (["--pid", &pid], "quiet"),
        (["--name", "busiest-of-them-all"], "busiest-of-them"),
    ] {
        let json = run(report(&file).args(flags).arg("--format=json")).expect_code(0);
        let narrowed = Json::parse(&json.stdout);
        assert!(narrowed.list("processes") == [process(name)]);
        assert_eq!(
            narrowed.list("findings").len(),
            kinds(&whole, process(name).number("pid") as u32).len()
        );
    }
    let refused = run(report(&file).args(["--name", "nobody"])).expect_code(1);
    mentions(
        &refused.stderr,
        &["no watched process", "busiest-of-them (pid"],
    );
}

#[test]
fn a_hostile_name_can_be_chosen_and_stays_text() {
    let file = saved::file("views/hostile-names");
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
        let mut command = report(&file);
        let text = run(command.arg("--name").arg(OsStr::from_bytes(bytes)))
            .expect_code(0)
            .stdout;
        inert(&text);
        let (_, tables) = text.split_once("\nFiles").unwrap();
        // Once as the file, and once as a thread.
        assert!(
            tables.matches(part).count() >= 2 && !text.contains("\nFORGED"),
            "{text}"
        );
    }
}
