//! What a release offered, every later one offers too.
//!
//! `tests/released` has a list for each release, taken from its binary and never edited. A line is
//! a kind of thing and then the thing. Of d3a01b8 only the JSON, schema 1, is promised.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use pagestall_testkit::files::files_in;
use pagestall_testkit::json::Json;
use serde_json::Value;

/// The rest of each line that begins with `kind`.
pub fn promised(kind: &str) -> Vec<String> {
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
pub fn are_kept(kind: &str, is_offered: impl Fn(&str) -> bool) {
    let mut gone = promised(kind);
    gone.retain(|it| !is_offered(it));
    assert!(gone.is_empty(), "released as {kind}, and gone: {gone:#?}");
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
pub fn keys_are_kept(command: &str, reports: impl IntoIterator<Item = Json>) {
    let mut all = BTreeSet::new();
    reports
        .into_iter()
        .for_each(|report| keys("", &report.0, &mut all));
    are_kept(&format!("json {command}"), |key| all.contains(key));
}
