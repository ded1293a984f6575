//! What the stacks show, and what they admit to missing.

use std::fs;
use std::process::Command;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::process::run;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{env, serial};

use super::{Folded, Pictures, pictures};

const LONG_WAIT: &str = "pagestall_workload::landmarks::long_wait";
const NOTICE: &str = "missing frame pointers";

#[test]
fn one_long_wait_shows_among_ten_thousand_tiny_ones() {
    let _turn = serial();
    let workload = Workload::new("landmarks --tiny 10000 --long-ms 3000");
    let Pictures {
        report,
        folded,
        svg,
        ..
    } = pictures(Attribute::json(), &workload);
    let (frames, seconds) = folded.longest_through(LONG_WAIT);
    assert_eq!(frames[0], "idle");
    assert!((2.99..3.1).contains(&seconds), "{seconds}");
    assert!(folded.seconds_in("pagestall_workload::landmarks::tiny_wait") > 0.01);
    // The flame graph has the sleep only if the tree does, as a wait in the middle of work.
    let sleeps = report.find("explanation.children", "branch", "unknown");
    let is_drawn = svg.contains(&format!("<title>{LONG_WAIT} (3.0"));
    assert_eq!(
        is_drawn,
        sleeps.is_some_and(|it| it.number("seconds") > 2.9),
        "{svg}"
    );
    assert!(
        svg.contains("<title>pagestall_workload::landmarks::tiny_wait ("),
        "{svg}"
    );
    assert_eq!(report.number("losses.stacks"), 0.0);
    assert!(folded.seconds_in("[no stack]") < 0.1, "{folded:#?}");
    folded.assert_adds_up_to(&report);
}

#[test]
fn a_tiny_stack_table_loses_stacks_but_no_time_and_says_so() {
    let _turn = serial();
    // Each child's sleep is a stack of its own.
    let sleeps = "for n in 1 2 3 4 5 6 7 8; do sleep 0.1; done";
    let shell = Workload::under(Command::new("sh"), "-c").arg(sleeps);
    let attribute = Attribute::json().args(["--stack-table-size", "2"]);
    let Pictures {
        report,
        folded,
        svg,
        ..
    } = pictures(attribute, &shell);
    assert_eq!(report.at("complete"), false);
    assert!(report.number("losses.stacks") > 0.0);
    assert!(folded.seconds_in("[no stack]") > 0.5, "{folded:#?}");
    assert!(svg.contains("<title>[no stack]"));
    folded.assert_adds_up_to(&report);
}

/// The program's path does not exist outside the namespace, which ends with it.
#[test]
fn frames_have_names_in_a_mount_namespace_that_has_ended() {
    let _turn = serial();
    let scratch = Scratch::new();
    let script = r#"mount -t tmpfs none "$1" && cp "$0" "$1/inner" && "$1/inner" landmarks"#;
    let contained = Workload::under(Command::new("unshare"), "--mount sh -c").arg(script);
    let contained = contained.arg(env::workload()).arg(scratch.path());
    let folded = pictures(Attribute::json(), &contained).folded;
    assert!(!scratch.join("inner").exists());
    let (frames, seconds) = folded.longest_through(LONG_WAIT);
    assert_eq!(frames[1], "inner");
    assert!(seconds > 0.29, "{folded:#?}");
}

#[test]
fn frames_have_names_without_the_right_to_map_files_or_kernel_symbols() {
    let _turn = serial();
    let scratch = Scratch::new();
    let output = scratch.join("folded");
    let script =
        r#"mount -t tmpfs none "$1" && cp "$0" "$1/inner" && exec "$1/inner" landmarks "$2""#;
    let inside = Scratch::new();
    let contained = Workload::under(Command::new("unshare"), "--mount sh -c").arg(script);
    let contained = contained.arg(env::workload()).arg(inside.path()).ready();
    let mut limited = Command::new("setpriv");
    limited.args([
        "--inh-caps=-all",
        "--bounding-set=-sys_admin,-checkpoint_restore,-syslog",
    ]);
    limited.arg(env::binary()).arg("attribute");
    let attribute = Attribute::under(limited)
        .pids([&contained])
        .args(["--folded"]);
    let watching = attribute.args([&output]).watch();
    contained.run();
    watching.stop();
    let folded = Folded::read(&output);
    let (frames, seconds) = folded.longest_through(LONG_WAIT);
    assert!(
        seconds > 0.29 && frames.last().unwrap().ends_with("_[k]"),
        "{folded:#?}"
    );
}

#[test]
fn without_the_right_to_read_a_containers_program_the_report_names_that_right() {
    let (_turn, inside) = (serial(), Scratch::new());
    let script = r#"mount -t tmpfs none "$1" && cp "$0" "$1/inner" && exec "$1/inner" nap "$2""#;
    let contained = Workload::under(Command::new("unshare"), "--mount sh -c").arg(script);
    let contained = contained.arg(env::workload()).arg(inside.path()).start();
    for (rights, is_told) in [
        ("-sys_ptrace,-sys_admin,-checkpoint_restore", true),
        ("-sys_boot", false),
    ] {
        let mut limited = Command::new("setpriv");
        limited.args(["--inh-caps=-all", "--bounding-set", rights]);
        limited
            .arg(env::binary())
            .args(["attribute", "--duration=300ms", "--pid"]);
        let text = run(limited.arg(contained.pid().to_string()))
            .expect_code(0)
            .stdout;
        assert_eq!(text.contains("CAP_SYS_PTRACE"), is_told, "{text}");
    }
}

/// Watched by frame pointers alone.
fn compiled(flags: &[&str]) -> Pictures {
    let scratch = Scratch::new();
    let (source, program) = (scratch.join("frames.c"), scratch.join("frames"));
    fs::write(&source, include_str!("frames.c")).unwrap();
    let mut compiler = Command::new("cc");
    run(compiler.args(flags).arg(source).arg("-o").arg(&program)).expect_code(0);
    let attribute = Attribute::json().args(["--no-unwind"]);
    pictures(attribute, &Workload(Command::new(program)))
}

#[test]
fn frame_pointers_give_whole_demangled_stacks() {
    let _turn = serial();
    let Pictures {
        report,
        folded,
        svg,
        ..
    } = compiled(&["-O1", "-fno-omit-frame-pointer"]);
    let (frames, seconds) = folded.longest_through("engine::scan()");
    assert!(
        frames.join(";").contains(";main;engine::scan();"),
        "{frames:?}"
    );
    assert!(seconds > 0.39);
    assert!(report.number("stacks.cut_short") < 0.05, "{folded:#?}");
    assert!(!svg.contains(NOTICE));
}

#[test]
fn missing_frame_pointers_are_pointed_out() {
    let _turn = serial();
    let Pictures {
        report,
        folded,
        svg,
        ..
    } = compiled(&["-O1", "-fomit-frame-pointer", "-DCLOBBER"]);
    assert_eq!(folded.seconds_in("main"), 0.0);
    assert!(report.number("stacks.cut_short") > 0.8, "{folded:#?}");
    assert!(svg.contains(NOTICE) && folded.seconds_in("[cut short]") > 0.39);
}
