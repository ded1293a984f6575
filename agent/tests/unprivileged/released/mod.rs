//! What a release offered, every later one offers too: its commands, its JSON and its metrics here,
//! and its public functions in `library`.

mod library;

use std::collections::BTreeSet;

use pagestall_testkit::commands::json_of;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::run;
use pagestall_testkit::{dashboards, env, saved};

use crate::common::released::{are_kept, keys_are_kept, promised};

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

#[test]
fn the_json_of_attribute() {
    let reports = saved::all().into_iter();
    keys_are_kept(
        "attribute",
        reports.map(|it| Json::parse(&saved::shown(&it, "json"))),
    );
}

#[test]
fn the_json_of_a_record_and_of_compare() {
    keys_are_kept("record", [json_of(&mut saved::report(&saved::record()))]);
    let pairs = [
        ["page-cache/fits", "page-cache/thrash"],
        ["page-cache/thrash", "page-cache/fits"],
        ["waits/short-step", "waits/long-step"],
    ];
    let compare =
        |pair: [&str; 2]| json_of(env::pagestall().arg("compare").args(pair.map(saved::file)));
    keys_are_kept("compare", pairs.map(compare));
}

#[test]
fn alerts() {
    let rules = dashboards::read("alerts.yaml");
    are_kept("alert", |name| {
        rules.contains(&format!("- alert: {name}\n"))
    });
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
