//! `attribute -- COMMAND`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::{mentions, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::{Finished, Running};
use pagestall_testkit::serial;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{NOBODY, open_directory};

fn shell(attribute: Attribute, script: &str) -> Attribute {
    attribute.args(["--", "sh", "-c", script])
}

#[test]
fn the_status_is_the_commands_own() {
    let _turn = serial();
    for (script, code) in [
        ("true", 0),
        ("exit 1", 1),
        ("exit 42", 42),
        ("kill -TERM $$", 143),
    ] {
        let finished = shell(Attribute::json(), script).run().expect_code(code);
        let report = Json::parse(&finished.stdout);
        assert_eq!(report.text("processes.0.name"), "sh");
        assert_eq!(report.at("processes.0.exited"), true);
    }
}

#[test]
fn a_command_that_cannot_start_gives_126_or_127() {
    let _turn = serial();
    let scratch = Scratch::new();
    fs::write(scratch.join("plain"), "not a program").unwrap();
    for (name, code) in [("absent", 127), ("plain", 126)] {
        let attribute = Attribute::json().args(["--"]).args([scratch.join(name)]);
        let finished = attribute.run().expect_code(code);
        mentions(&finished.stderr, &[name]);
        assert_eq!(finished.stdout, "");
    }
}

#[test]
fn our_own_failure_gives_125_and_runs_nothing() {
    let attribute = Attribute::text().args(["--output", "/no/such/directory/report"]);
    let finished = shell(attribute, "echo ran").run().expect_code(125);
    mentions(&finished.stderr, &["/no/such/directory/report"]);
    assert_eq!(finished.stdout, "");
}

#[test]
fn the_duration_ends_the_window_and_not_the_command() {
    let _turn = serial();
    let attribute = Attribute::json().args(["--duration", "0.5"]);
    let finished = shell(attribute, "sleep 2; echo survived; exit 7")
        .run()
        .expect_code(7);
    within(
        "window",
        Json::parse(&finished.stdout).number("window_seconds"),
        0.5..0.9,
    );
    mentions(&finished.stderr, &["survived"]);
}

#[test]
#[ignore = "waits for a timer: cargo xtask test slow"]
fn without_a_duration_the_window_is_the_commands_life() {
    let _turn = serial();
    // Longer than the default for other targets.
    let finished = shell(Attribute::json(), "sleep 11").run().expect_code(0);
    within(
        "window",
        Json::parse(&finished.stdout).number("window_seconds"),
        11.0..12.0,
    );
}

#[test]
fn its_output_moves_aside_only_for_a_json_report() {
    let _turn = serial();
    let scratch = Scratch::new();
    let say = |attribute| -> Finished { shell(attribute, "echo $((6*7))out").run().expect_code(0) };

    let json = say(Attribute::json());
    Json::parse(&json.stdout);
    mentions(&json.stderr, &["42out"]);

    assert!(say(Attribute::text()).stdout.starts_with("42out\n"));

    let to_file = say(Attribute::json()
        .args(["--output"])
        .args([scratch.join("report")]));
    assert_eq!(to_file.stdout, "42out\n");
    Json::parse(&fs::read_to_string(scratch.join("report")).unwrap());
}

#[test]
fn it_inherits_input_and_nothing_of_the_probes() {
    let _turn = serial();
    let script =
        "read word; echo got-$word; ls -l /proc/$$/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status";
    let mut attribute = shell(Attribute::json(), script);
    let running = Running::start(&mut attribute.0);
    std::io::Write::write_all(&mut running.stdin(), b"hello\n").unwrap();
    let said = running.finish().expect_code(0).stderr;
    mentions(&said, &["got-hello", "SigBlk: 0000000000000000"]);
    assert!(!said.contains("anon_inode"), "{said}");
    let ignored = said
        .split("SigIgn:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next();
    let ignored = u64::from_str_radix(ignored.unwrap(), 16).unwrap();
    assert_eq!(ignored & 1 << (libc::SIGPIPE - 1), 0, "SIGPIPE is ignored");
}

#[test]
fn it_gets_the_limit_on_open_files_that_we_raise_for_ourselves() {
    let _turn = serial();
    let mut limited = std::process::Command::new("prlimit");
    limited
        .arg("--nofile=300:900")
        .arg(pagestall_testkit::env::binary());
    let attribute = Attribute::under(limited).args(["attribute", "--output=/dev/null"]);
    let script =
        "for it in $$ $PPID; do prlimit --pid $it --nofile --raw --noheadings -o SOFT,HARD; done";
    let said = shell(attribute, script).run().expect_code(0).stdout;
    assert_eq!(said, "300 900\n900 900\n");
}

#[test]
fn ctrl_c_reaches_the_command_and_still_gives_the_report() {
    let _turn = serial();
    let script = "trap 'exit 9' INT; echo begun; while :; do sleep 0.1; done";
    let mut attribute = shell(Attribute::json(), script);
    let running = Running::start(attribute.0.process_group(0));
    running.stderr.line_with("begun").unwrap();
    // A terminal signals its whole foreground group.
    kill_process_group(Pid::from_raw(running.pid() as i32).unwrap(), Signal::INT).unwrap();
    let report = Json::parse(&running.finish().expect_code(9).stdout);
    report.entry("processes", "name", "sh");
}

#[test]
fn under_sudo_it_runs_as_the_invoking_user() {
    let _turn = serial();
    let directory = open_directory();
    let report = directory.path().join("report");
    let attribute = Attribute::json().args(["--output"]).args([&report]);
    let mut attribute = shell(
        attribute,
        "id -u; id -ru; id -G; grep CapEff /proc/self/status",
    );
    let id = NOBODY.to_string();
    attribute.0.envs([
        ("SUDO_UID", &*id),
        ("SUDO_GID", &id),
        ("SUDO_USER", "nobody"),
    ]);
    attribute.0.current_dir(directory.path());
    let said = attribute.run().expect_code(0).stdout;
    assert_eq!(
        said,
        format!("{id}\n{id}\n{id}\nCapEff:\t0000000000000000\n")
    );
    assert_eq!(report.metadata().unwrap().uid(), NOBODY);
}
