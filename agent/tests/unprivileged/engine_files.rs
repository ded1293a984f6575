//! An engine that a user describes.

use std::fs;

use pagestall_testkit::check::mentions;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::{Finished, run};
use pagestall_testkit::saved::{self, report};

const OWN: &str = r#"
name = "ours"
[recognised_by]
functions = ["*::take_turn"]

[[waits]]
functions = ["*::take_turn"]
means = "lock"
object = "the catalogue's lock"

[[advice]]
kind = "lock_contention"
text = "Raise `shards`."
"#;

fn with(text: &[u8]) -> Finished {
    let scratch = Scratch::new();
    fs::write(scratch.join("ours.toml"), text).unwrap();
    fs::write(scratch.join("notes.txt"), "not an engine").unwrap();
    let mut command = report(&saved::file("programs/mutex-asleep"));
    run(command
        .arg("--format=json")
        .arg("--engines")
        .arg(scratch.path()))
}

#[test]
fn a_users_file_names_the_engine_its_lock_and_its_setting() {
    let from_notepad = format!("\u{feff}{}", OWN.replace('\n', "\r\n"));
    for text in [OWN, &from_notepad] {
        let report = Json::parse(&with(text.as_bytes()).expect_code(0).stdout);
        assert_eq!(report.text("processes.0.engine"), "ours");
        let finding =
            ["reason", "subject", "advice"].map(|key| report.text(&format!("findings.0.{key}")));
        assert_eq!(
            finding,
            ["engine", "the catalogue's lock", "Raise `shards`."]
        );
    }
}

#[test]
fn hidden_files_and_those_of_editors_are_skipped() {
    let scratch = Scratch::new();
    fs::write(scratch.join("Ours.TOML"), OWN).unwrap();
    for name in ["._ours.toml", ".ours.toml.swp", "#ours.toml#", "ours.toml~"] {
        fs::write(scratch.join(name), b"\0\x05\x16\x07\xff").unwrap();
    }
    // Emacs locks a file with a link that leads nowhere.
    std::os::unix::fs::symlink("me@host.42", scratch.join(".#ours.toml")).unwrap();
    let mut command = report(&saved::file("programs/mutex-asleep"));
    command
        .args(["--format=json", "--engines"])
        .arg(scratch.path());
    let report = Json::parse(&run(&mut command).expect_code(0).stdout);
    assert_eq!(report.text("processes.0.engine"), "ours");
}

#[test]
fn a_mistake_in_it_is_named() {
    for (right, wrong, words) in [
        (
            "means = \"lock\"",
            "means = \"locked\"",
            ["line 8", "write_stall"],
        ),
        (
            "\"lock_contention\"",
            "\"locks\"",
            ["\"locks\"", "lock_contention"],
        ),
        ("object =", "objects =", ["line 9", "objects"]),
        ("object =", "object\u{a0}=", ["line 9", "no-break spaces"]),
        ("Raise `shards`.", "", ["advice", "empty text"]),
    ] {
        let refused = with(OWN.replace(right, wrong).as_bytes())
            .expect_code(1)
            .stderr;
        mentions(&refused, &["ours.toml", words[0], words[1]]);
    }
    mentions(
        &with(b"\xff\xfen\0").expect_code(1).stderr,
        &["ours.toml", "UTF-8"],
    );
}
