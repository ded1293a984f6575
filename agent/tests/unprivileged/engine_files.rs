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
