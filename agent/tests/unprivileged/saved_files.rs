//! The files themselves: old ones open, and bad ones are answered.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use pagestall_testkit::check::mentions;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::run;
use pagestall_testkit::saved::{self, all, report, shown};
use serde_json::{Value, json};

/// It and what was first read from it are never made again.
fn sample() -> PathBuf {
    saved::file("released/format-1")
}

/// Whether `now` has all that `then` had. Later releases may add keys.
pub fn keeps(path: &str, then: &Value, now: &Value) {
    match (then, now) {
        (Value::Object(then), _) => then
            .iter()
            .for_each(|(key, it)| keeps(&format!("{path}.{key}"), it, &now[key])),
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            then.iter()
                .zip(now)
                .for_each(|(then, now)| keeps(path, then, now));
        }
        _ => assert_eq!(then, now, "{path}"),
    }
}

#[test]
fn a_file_of_format_1_opens_whole() {
    let kept = |extension| fs::read_to_string(sample().with_extension(extension)).unwrap();
    let (then, now) = (
        Json::parse(&kept("json")),
        Json::parse(&shown(&sample(), "json")),
    );
    assert_eq!(then.at("complete"), true);
    keeps("", &then.0, &now.0);
    let stacks = run(report(&sample()).args(["--output=/dev/null", "--folded=-"])).expect_code(0);
    assert!(stacks.stdout == kept("folded"));
}

#[test]
fn no_saved_file_tells_of_the_machine_that_made_it() {
    for file in all() {
        let report = Json::parse(&shown(&file, "json"));
        let paths = report
            .list("processes")
            .into_iter()
            .flat_map(|it| it.list("files"));
        for path in paths.filter_map(|file| file.at("path").as_str().map(String::from)) {
            let neutral = [
                "/var/tmp/",
                "/usr/",
                "/lib",
                "/etc/",
                "/scratch/",
                "/dev/",
                "/SYSV",
                "/tmp/",
            ];
            assert!(
                neutral.iter().any(|it| path.starts_with(it)),
                "{path} in {file:?}"
            );
        }
        assert!(
            ["example", "(none)"].contains(&report.text("host.name")),
            "{file:?}"
        );
    }
}

#[test]
fn a_cut_file_gives_its_whole_windows_and_says_what_is_missing() {
    let (scratch, bytes) = (Scratch::new(), fs::read(sample()).unwrap());
    let (file, svg) = (scratch.join("cut"), scratch.join("flame.svg"));
    // In the third window, after the record that says what was watched.
    fs::write(
        &file,
        &bytes[..pagestall_testkit::attribute::records(&bytes)[3] + 100],
    )
    .unwrap();
    let finished = run(report(&file).arg("--format=json")).expect_code(0);
    mentions(&finished.stderr, &["ends early"]);
    let cut = Json::parse(&finished.stdout);
    assert_eq!(cut.number("window_seconds").round(), 2.0);
    assert_eq!(cut.at("gaps"), &json!([{"from": cut.at("to"), "to": null}]));
    assert_eq!(
        (cut.at("complete"), cut.at("stacks")),
        (&json!(false), &json!(null))
    );
    for format in ["text", "html"] {
        mentions(
            &shown(&file, format),
            &["damaged", "ends early", "nothing is known after"],
        );
    }
    let finished = run(report(&file).arg("--flamegraph").arg(&svg)).expect_code(1);
    mentions(&finished.stderr, &["no stacks"]);
    assert!(finished.stdout.starts_with("Verdict") && !svg.exists());
}

#[test]
fn other_files_are_refused_with_the_remedy() {
    let (scratch, bytes) = (Scratch::new(), fs::read(sample()).unwrap());
    let as_text = bytes
        .split(|byte| *byte == b'\n')
        .collect::<Vec<_>>()
        .join(&b"\r\n"[..]);
    let made: [(&[u8], &str); 6] = [
        (b"", "empty"),
        (&bytes[..30], "no window in it is intact"),
        (&shown(&sample(), "json").into_bytes(), "--save"),
        (b"\x1f\x8b\x08\0", "unpack it"),
        (&as_text, "as binary"),
        (b"\x89PGSTL\r\n\x02\0 and whatever follows", "upgrade"),
    ];
    for (content, words) in made {
        fs::write(scratch.join("file"), content).unwrap();
        let finished = run(&mut report(&scratch.join("file"))).expect_code(1);
        mentions(&finished.stderr, &["cannot read", words]);
        assert_eq!(finished.stdout, "");
    }
    for (path, words) in [
        ("/dev/zero", "not a saved file"),
        ("/", "no record"),
        ("/no/such", "no such file"),
    ] {
        mentions(
            &run(&mut report(path.as_ref())).expect_code(1).stderr,
            &[path, words],
        );
    }
}

#[test]
fn an_archive_is_refused_by_every_command_however_it_arrives() {
    let scratch = Scratch::new();
    fs::copy(sample(), scratch.join("saved")).unwrap();
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script])
            .arg(pagestall_testkit::env::binary());
        run(shell.current_dir(scratch.path()))
    };
    // A compressor stores as they are the bytes that it cannot shrink, which leaves ours visible.
    let stored = |magic: &[u8]| [magic, &fs::read(sample()).unwrap()].concat();
    for (kind, magic) in [
        ("gz", &b"\x1f\x8b\x08\0"[..]),
        ("xz", b"\xfd7zXZ\0"),
        ("zst", b"\x28\xb5\x2f\xfd"),
        ("zip", b"PK\x03\x04"),
        ("bz2", b"BZh91AY&SY"),
    ] {
        fs::write(scratch.join(kind), stored(magic)).unwrap();
    }
    shell("tar cf tar saved").expect_code(0);
    for kind in ["tar", "gz", "xz", "zst", "zip", "bz2"] {
        for command in ["report", "compare saved", "top"] {
            for script in [
                format!(r#""$0" {command} {kind}"#),
                format!(r#"cat {kind} | "$0" {command} -"#),
            ] {
                let finished = shell(&script).expect_code(1);
                mentions(&finished.stderr, &[&format!("({kind})"), "unpack it first"]);
                assert_eq!(finished.stdout, "");
            }
        }
    }
}

#[test]
fn the_saved_file_is_never_overwritten_by_its_report() {
    let scratch = Scratch::new();
    fs::copy(sample(), scratch.join("saved")).unwrap();
    let mut command = report("saved".as_ref());
    command
        .current_dir(scratch.path())
        .args(["--output", "./saved"]);
    mentions(
        &run(&mut command).expect_code(1).stderr,
        &["different file"],
    );
    assert!(fs::read(scratch.join("saved")).unwrap() == fs::read(sample()).unwrap());
}

#[test]
fn it_is_read_from_a_pipe_too() {
    let mut piped = Command::new("sh");
    piped.args(["-c", r#"cat "$1" | "$0" report -"#]);
    let finished = run(piped.arg(pagestall_testkit::env::binary()).arg(sample()));
    assert_eq!(finished.expect_code(0).stdout, shown(&sample(), "text"));
}
