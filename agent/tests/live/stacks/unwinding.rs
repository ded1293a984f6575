//! Stacks of programs that are built without frame pointers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::check::within;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::folded::traces;
use pagestall_testkit::process::run;
use pagestall_testkit::serial;
use pagestall_testkit::workload::Workload;

use super::{Folded, Pictures, pictures};

const BUILD_ID: &str = "0123456789abcdef";

fn built(scratch: &Scratch, flags: &[&str]) -> PathBuf {
    let (source, program) = (scratch.join("chain.c"), scratch.join("chain"));
    fs::write(&source, include_str!("chain.c")).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args([
        "-O2",
        "-fomit-frame-pointer",
        &format!("-Wl,--build-id=0x{BUILD_ID}"),
    ]);
    run(compiler.args(flags).arg(source).arg("-o").arg(&program)).expect_code(0);
    program
}

fn chain() -> Vec<String> {
    let links = (1..=20).map(|number| format!("link_{number}"));
    ["main".to_owned()].into_iter().chain(links).collect()
}

/// With the stacks on the CPU.
fn watched(command: &Workload) -> (Pictures, Folded) {
    let scratch = Scratch::new();
    let profile = scratch.join("profile");
    let seen = pictures(
        Attribute::json().args(["--pprof"]).args([&profile]),
        command,
    );
    seen.folded.assert_adds_up_to(&seen.report);
    (seen, traces(&profile, "on_cpu"))
}

fn bare(program: &Path) -> Workload {
    Workload(Command::new(program))
}

/// Of the sleep, and of the time on the CPU.
#[track_caller]
fn assert_whole((seen, on_cpu): &(Pictures, Folded)) {
    let sleeps = Folded(Vec::from_iter(
        seen.folded.0.iter().filter(|it| it.0[0] == "idle").cloned(),
    ));
    for stacks in [&sleeps, on_cpu] {
        let whole = stacks.seconds_in_chain(&chain()) / stacks.seconds();
        assert!(whole >= 0.95, "{whole}: {stacks:#?}");
    }
}

#[test]
fn twenty_calls_are_whole_on_the_cpu_and_off_it() {
    let (_turn, scratch) = (serial(), Scratch::new());
    for flags in [&[][..], &["-static"]] {
        let seen = watched(&bare(&built(&scratch, flags)));
        assert_whole(&seen);
        let hottest = seen.0.report.entry("where", "cause", "on_cpu");
        assert_eq!(
            (hottest.text("function"), hottest.text("library")),
            ("work", "chain")
        );
        assert_eq!(hottest.text("callers.0"), "link_20");
    }
}

#[test]
fn a_signal_handler_has_the_frames_that_it_interrupted() {
    let (_turn, scratch) = (serial(), Scratch::new());
    assert_whole(&watched(&bare(&built(&scratch, &[])).arg("in-handler")));
}

#[test]
fn a_stripped_program_is_named_by_the_debug_file_in_its_container() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (program, debug) = (built(&scratch, &[]), scratch.join("debug"));
    run(Command::new("objcopy")
        .arg("--only-keep-debug")
        .args([&program, &debug]))
    .expect_code(0);
    run(Command::new("strip").arg(&program)).expect_code(0);
    let (alone, _) = watched(&bare(&program));
    within("cut short", alone.report.number("stacks.cut_short"), ..0.05);
    assert_eq!(alone.folded.seconds_in("link_1"), 0.0);

    let (folder, name) = BUILD_ID.split_at(2);
    let place = scratch.join(format!("lib/debug/.build-id/{folder}"));
    fs::create_dir_all(&place).unwrap();
    fs::rename(debug, place.join(format!("{name}.debug"))).unwrap();
    let script = r#"mount -t overlay -o "lowerdir=$1:/usr/lib" none /usr/lib && exec "$0""#;
    let contained = Workload::under(Command::new("unshare"), "--mount sh -c").arg(script);
    let (seen, _) = watched(&contained.arg(program).arg(scratch.join("lib")));
    assert!(
        seen.folded.seconds_in_chain(&chain()) > 0.49,
        "{:#?}",
        seen.folded
    );
}

/// The kernel runs a program by its segments, and never reads its sections.
#[test]
fn a_damaged_program_costs_only_its_own_names() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let program = built(&scratch, &[]);
    let mut bytes = fs::read(&program).unwrap();
    let sections = u64::from_le_bytes(*bytes[0x28..].first_chunk().unwrap());
    bytes[sections as usize..].fill(0xee);
    fs::write(&program, bytes).unwrap();
    let (seen, _) = watched(&bare(&program));
    let (frames, _) = seen.folded.longest_through("usleep");
    assert!(frames.contains(&"[chain]".to_owned()), "{frames:?}");
    assert!(seen.folded.seconds_in("usleep") > 0.49);
    assert!(
        seen.said
            .contains("neither unwind tables nor frame pointers"),
        "{}",
        seen.said
    );
}

#[test]
fn the_flag_turns_stacks_off() {
    let _turn = serial();
    let (report, _) = Attribute::json()
        .args(["--no-unwind"])
        .command(&Workload::new("calls --count 1"));
    assert!(report.at("stacks").is_null() && report.at("where").is_null());
}
