//! `report` on a daemon's folder.

use std::fs;
use std::process::Command;

use pagestall_testkit::browser::evaluate;
use pagestall_testkit::check::{fits_one_screen, mentions, near};
use pagestall_testkit::env;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::run;
use pagestall_testkit::saved::{self, report, shown};

use crate::saved_files::keeps;

fn json(flags: &[&str]) -> Json {
    Json::parse(
        &run(report(&saved::record()).args(flags).arg("--format=json"))
            .expect_code(0)
            .stdout,
    )
}

#[test]
fn a_folder_of_format_1_opens_whole() {
    let then = Json::parse(&fs::read_to_string(saved::record().with_extension("json")).unwrap());
    keeps("", &then.0, &json(&["--name=engine"]).0);
}

#[test]
fn the_list_has_each_incident_and_its_command_gives_the_report() {
    let (list, text) = (json(&[]), shown(&saved::record(), "text"));
    fits_one_screen(&text.replace(saved::record().to_str().unwrap(), "DIR"));
    mentions(
        &text,
        &[
            "2 incidents",
            "page_cache_thrash",
            "engine (",
            "/table.bin",
            "blocked_output (pipe)",
            "by reader (",
        ],
    );
    let expected = [
        ("page_cache_thrash", "scan"),
        ("blocked_output", "log_line"),
    ];
    for (incident, (kind, function)) in list.list("incidents").iter().zip(expected) {
        let command =
            incident.text("command").replacen("pagestall", "\"$0\"", 1) + " --format json";
        let finished = run(Command::new("sh").args(["-c", &command]).arg(env::binary()));
        let own = Json::parse(&finished.expect_code(0).stdout);
        assert_eq!(
            [incident.text("kind"), own.text("findings.0.kind")],
            [kind; 2]
        );
        assert_eq!(own.at("findings.0.subject"), incident.at("subject"));
        near(
            "lost",
            own.number("findings.0.seconds_lost"),
            incident.number("seconds_lost"),
            10.0,
        );
        assert!(
            own.list("where")
                .iter()
                .any(|it| it.text("function").ends_with(function))
        );
    }
}

#[test]
fn periods_that_meet_add_up_to_the_whole() {
    let middle = json(&[]).text("incidents.0.to").to_owned();
    let [whole, before, after] = [&[][..], &["--to", &middle], &["--from", &middle]].map(json);
    let ran =
        |report: &Json| pagestall_testkit::check::sum(&report.list("processes"), "seconds.on_cpu");
    near("on a CPU", ran(&before) + ran(&after), ran(&whole), 1e-6);
    near(
        "seconds",
        before.number("window_seconds") + after.number("window_seconds"),
        whole.number("window_seconds"),
        1e-6,
    );
}

#[test]
fn a_healthy_period_has_no_finding_and_says_what_it_cannot_know() {
    let last = run(report(&saved::record()).args(["--last=3s"])).expect_code(0);
    mentions(&last.stderr, &["the record stops at"]);
    mentions(
        &last.stdout,
        &["Busy, not stalled", "no triggered profile was taken"],
    );
    let refused =
        run(report(&saved::record()).args(["--last=3s", "--folded=-", "--output=/dev/null"]))
            .expect_code(1);
    mentions(&refused.stderr, &["no triggered profile was taken"]);
}

#[test]
fn a_saved_file_can_be_cut_to_a_period_too() {
    let file = saved::file("views/thrash-with-pool");
    let part = Json::parse(
        &run(report(&file).args(["--last=1s", "--format=json"]))
            .expect_code(0)
            .stdout,
    );
    assert_eq!(
        (
            part.number("window_seconds").round(),
            part.text("findings.0.kind")
        ),
        (1.0, "page_cache_thrash")
    );
    assert!(part.list("reconciliation").is_empty() && !part.list("where").is_empty());
}

#[test]
fn mistakes_are_answered() {
    let empty = Scratch::new();
    mentions(
        &run(&mut report(empty.path())).expect_code(1).stderr,
        &["no record", "--record"],
    );
    for (flags, code, words) in [
        (&["--to=2020-01-01"][..], 1, "it runs from 2026"),
        (&["--from=teatime"], 2, "such as 14:05"),
        (
            &["--from=now", "--to=5m ago"],
            2,
            "must end after it begins",
        ),
        (&["--name=nobody"], 1, "idle is not recorded"),
    ] {
        mentions(
            &run(report(&saved::record()).args(flags))
                .expect_code(code)
                .stderr,
            &[words],
        );
    }
}

#[test]
fn the_page_opens_with_the_timeline_and_the_incidents() {
    let scratch = Scratch::new();
    fs::write(scratch.join("page.html"), shown(&saved::record(), "html")).unwrap();
    let seen = evaluate(
        &scratch.join("page.html"),
        "return {parts: [...document.querySelectorAll('main > *')].map((it) => it.id),
                 text: document.querySelector('#incidents').innerText,
                 faults: document.querySelectorAll('.columns.tall .file_fault').length,
                 lost: [...document.querySelectorAll('.columns.lost i')].filter((it) => it.offsetHeight).length,
                 overflows: document.documentElement.scrollWidth > innerWidth};",
    );
    assert_eq!(
        [seen.text("parts.0"), seen.text("parts.1")],
        ["timeline", "incidents"]
    );
    mentions(
        seen.text("text"),
        &["page_cache_thrash", "blocked_output", "--from"],
    );
    near(
        "seconds in incidents",
        seen.number("lost"),
        23.0 + 17.0,
        10.0,
    );
    assert!(seen.number("faults") >= 10.0 && seen.at("overflows") == false);
}
