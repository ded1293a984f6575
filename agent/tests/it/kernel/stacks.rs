//! Off-CPU stacks.

use std::fs;
use std::process::Command;

use crate::pictures::Folded;
use crate::support::attribute::Attribute;
use crate::support::files::Scratch;
use crate::support::json::Json;
use crate::support::workload::Workload;
use crate::support::{env, serial};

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
