//! What a release offered, every later one offers too.
//!
//! `tests/released` has a list for each release, taken from its binary and never edited. A line is
//! a kind of thing and then the thing, and `library` does the same for public functions.

mod library;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::ipc::{files_in, wide_batch, write_batch};
use crate::support::daemon::{Daemon, get};
use crate::support::files::Scratch;
use crate::support::json::Json;
use crate::support::process::run;
use crate::support::{env, serial};
use crate::{ab, read, replay};

/// The rest of each line that begins with `kind`.
fn promised(kind: &str) -> Vec<String> {
    let lists = files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released"));
    let text = String::from_iter(lists.iter().map(|it| fs::read_to_string(it).unwrap()));
    let rests = text
        .lines()
        .filter_map(|line| line.strip_prefix(kind)?.strip_prefix(' '));
    let rests = Vec::from_iter(rests.map(String::from));
    assert!(!rests.is_empty(), "no {kind} is listed");
    rests
}

#[track_caller]
fn are_kept(kind: &str, is_offered: impl Fn(&str) -> bool) {
    let mut gone = promised(kind);
    gone.retain(|it| !is_offered(it));
    assert!(gone.is_empty(), "released as {kind}, and gone: {gone:#?}");
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c))
        .collect()
}

#[test]
fn commands_flags_variables_and_values() {
    for command in promised("command") {
        let help = run(env::pagestall().args([&command, "--help"]))
            .expect_code(0)
            .stdout;
        are_kept(&format!("help {command}"), |word| {
            words(&help).contains(word)
        });
    }
}

/// Each key's path and type, as in "findings[].kind string".
fn keys(path: &str, value: &Value, all: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(map) => {
            map.iter()
                .for_each(|(key, it)| keys(&format!("{path}.{key}"), it, all));
            "object"
        }
        Value::Array(items) => {
            items
                .iter()
                .for_each(|it| keys(&format!("{path}[]"), it, all));
            "array"
        }
        Value::String(_) => "string",
        Value::Number(number) if number.is_f64() => "real",
        Value::Number(_) => "integer",
        Value::Bool(_) => "boolean",
        Value::Null => "any",
    };
    all.extend([format!("{path} {kind}"), format!("{path} any")]);
}

#[track_caller]
fn keys_are_kept(command: &str, reports: impl IntoIterator<Item = Json>) {
    let mut all = BTreeSet::new();
    reports
        .into_iter()
        .for_each(|report| keys("", &report.0, &mut all));
    are_kept(&format!("json {command}"), |key| all.contains(key));
}

#[test]
fn the_json_of_attribute() {
    let reports = replay::all().into_iter();
    keys_are_kept(
        "attribute",
        reports.map(|it| Json::parse(&replay::shown(&it, "json"))),
    );
}

#[test]
fn the_json_of_doctor_read_and_ab() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let doctor = read::report(env::pagestall().args(["doctor", "--disable-hook=sample"]));
    are_kept("hook", |name| doctor.find("hooks", "name", name).is_some());
    keys_are_kept("doctor", [doctor]);

    let file = scratch.join("data");
    write_batch(&file, &wide_batch(1000));
    let reads =
        ["--columns c1,flag", "--raw"].map(|flags| read::report(&mut read::command(&file, flags)));
    keys_are_kept("read", reads);

    let flags =
        "--size 16M --threads 2 --repeats 1 --scenarios cold,pressure --readers mmap-tuned,uring";
    let mut refused = ab::ab(&scratch, flags);
    read::refusing(&mut refused, libc::SYS_io_uring_setup, libc::EPERM);
    keys_are_kept("ab", [read::report(&mut refused)]);
}

/// A unit test keeps the manual's tables just as the daemon's catalogue is.
#[test]
fn metrics_and_their_labels() {
    let manual = include_str!("../../../../docs/metrics.md");
    let row_has = |first: &str, cells: usize, wanted: &str| {
        let mut rows = manual
            .lines()
            .filter_map(|row| row.strip_prefix(&format!("| {first} |")));
        let row = rows
            .next()
            .unwrap_or_default()
            .split('|')
            .take(cells)
            .collect::<String>();
        words(wanted)
            .into_iter()
            .all(|word| words(&row).contains(word))
    };
    are_kept("metric", |line| {
        let (name, type_and_labels) = line.split_once(' ').unwrap();
        row_has(&format!("`{name}`"), 2, type_and_labels)
    });
    are_kept("label", |line| {
        let (label, values) = line.split_once(": ").unwrap();
        row_has(label, 1, values)
    });
}

#[test]
fn routes() {
    let (_turn, daemon) = (serial(), Daemon::start(""));
    are_kept("route", |path| get(daemon.address, path, "").status == 200);
}
