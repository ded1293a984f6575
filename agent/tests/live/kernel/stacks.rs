//! Stacks, on every kernel.

use std::fs;
use std::process::Command;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::within;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::folded::Folded;
use pagestall_testkit::json::Json;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{env, serial};

#[test]
fn a_sleep_keeps_its_frames_after_its_process_and_program_are_gone() {
    let _turn = serial();
    let scratch = Scratch::new();
    let (program, output) = (scratch.join("sleeper"), scratch.join("folded"));
    fs::copy(env::workload(), &program).unwrap();
    let sleeper = Workload::under(Command::new(&program), "landmarks --long-ms 1000").ready();
    fs::remove_file(program).unwrap();
    let attribute = Attribute::json().pids([&sleeper]).args(["--folded"]);
    let watching = attribute.args([&output]).watch();
    let slept = sleeper.run().number("long_seconds");
    drop(sleeper);
    let report = Json::parse(&watching.running.finish().expect_code(0).stdout);

    let folded = Folded::read(&output);
    let (frames, seconds) = folded.longest_through("pagestall_workload::landmarks::long_wait");
    assert_eq!(frames[..2], ["idle", "sleeper"]);
    assert!((0.95..slept + 0.01).contains(&seconds), "{folded:#?}");
    assert!(
        frames.iter().any(|f| f.ends_with("nanosleep_[k]")),
        "{frames:?}"
    );
    assert!(
        frames.last().unwrap().ends_with("schedule_[k]"),
        "{frames:?}"
    );
    folded.assert_adds_up_to(&report);
}

fn link(number: u32) -> String {
    format!("pagestall_workload::calls::link_{number}")
}

/// There are so few waits that each has its stack taken.
#[test]
fn waits_with_equal_registers_are_told_apart_twenty_calls_deep() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let workload = Workload::new("calls --count 50 --spin-micros 10000");
    let attribute = Attribute::json()
        .args(["--folded"])
        .args([scratch.join("folded")]);
    let (report, truth) = attribute.command(&workload);
    let folded = Folded::read(&scratch.join("folded"));
    for name in ["three_parts", "one_part"] {
        let last = format!("pagestall_workload::calls::{name}");
        let seen = folded.seconds_in_chain(&Vec::from_iter((1..=20).map(link).chain([last])));
        // The workload's clock also runs on the way into the kernel and out, which emulation makes long.
        let slept = if name == "one_part" { 0.15 } else { 0.45 };
        within(
            name,
            seen,
            0.9 * slept..=truth.number(&format!("{name}_seconds")),
        );
    }
    folded.assert_adds_up_to(&report);
    let hottest = report.entry("where", "function", "pagestall_workload::calls::spin");
    assert_eq!(hottest.text("callers.7"), link(13));
}

#[test]
fn a_wait_older_than_the_window_has_its_whole_stack() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let sleeper = Workload::new("calls").ready();
    let attribute = Attribute::json()
        .pids([&sleeper])
        .args(["--duration=300ms", "--folded"]);
    let finished = attribute
        .args([scratch.join("folded")])
        .run()
        .expect_code(0);
    let folded = Folded::read(&scratch.join("folded"));
    let whole = folded.seconds_in_chain(&Vec::from_iter((1..=20).map(link)));
    assert!(whole > 0.95 * folded.seconds(), "{folded:#?}");
    folded.assert_adds_up_to(&Json::parse(&finished.stdout));
}
