//! `ab --like`, sweeps, and files that are in use.

use std::process::Command;

use pagestall_testkit::cgroup::{Cgroup, inside};
use pagestall_testkit::check::{inert, mentions, near, within};
use pagestall_testkit::commands::{ab, assert_fails, json_of};
use pagestall_testkit::files::{Scratch, cached_bytes, files_in};
use pagestall_testkit::json::Json;
use pagestall_testkit::process::run;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, commands, saved, serial};
use serde_json::json;

use crate::ab::child_cgroups;

#[test]
#[ignore = "runs whole trials: cargo xtask test slow"]
fn a_saved_thrash_is_played_again_and_each_choice_does_what_it_says() {
    let (_turn, scratch, cgroup) = (serial(), Scratch::new(), Cgroup::memory(None));
    let mut command = ab(&scratch, "--repeats 1 --like");
    command.arg(saved::file("curves/curve-uniform"));
    let report = json_of(&mut inside(cgroup.directory(), &command));
    crate::common::released::keys_are_kept("ab-like", [report.clone()]);
    let shape = Json(report.at("like.scaled").clone());
    let given = ["access", "read_bytes", "files", "data_bytes"].map(|key| shape.at(key).clone());
    assert_eq!(json!(given), json!(["pread", 16384, 1, 160 * MIB]));
    let results = report.list("results");
    let names = Vec::from_iter(results.iter().map(|it| it.text("choice.name")));
    assert_eq!(
        names.join(" "),
        "as_today more_memory fewer_threads best_madvise uring_direct"
    );
    let [today, more, fewer, tuned, uring] = &results[..] else {
        unreachable!()
    };
    let from_disk = |it: &Json| it.number("storage_bytes.0") / it.number("bytes");
    near(
        "misses",
        from_disk(today),
        1.0 - today.number("cached_share.0"),
        25.0,
    );
    within("with more memory", from_disk(more), ..0.01);
    within("direct", from_disk(uring), 0.9..1.1);
    assert!(fewer.number("choice.threads") < today.number("choice.threads"));
    assert_eq!(tuned.list("pilots").len(), 5);
    for result in &results {
        let limit = result.at("attribution.memory.cgroup.limit_bytes");
        assert_eq!(limit, result.at("memory_limit_bytes"));
    }
    assert!(files_in(scratch.path()).is_empty() && child_cgroups(cgroup.directory()).is_empty());
}

#[test]
fn the_text_begins_with_the_shape_and_ends_with_the_choices() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let flags = "--repeats 1 --no-attribution --size 16M --like mmap,once,files=4,data=2G,room=1G,threads=4";
    let text = run(&mut ab(&scratch, flags)).expect_code(0).stdout;
    inert(&text);
    assert!(text.starts_with("Shape "));
    mentions(
        &text,
        &[
            "read 2.0 GiB in 4 files in order, once",
            "16 MiB in 4 files",
        ],
    );
    let (_, choices) = text.rsplit_once("\nChoices").unwrap();
    mentions(
        choices,
        &[
            "as today",
            "more memory: 2.2 GiB",
            "best madvise",
            "O_DIRECT",
        ],
    );
}

#[test]
fn a_sweep_runs_each_reader_under_each_limit() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let file = scratch.cold_file("data", 48);
    let flags = "--threads 2 --repeats 1 --readers mmap,uring --no-attribution";
    let sweep = |format| {
        let mut command = ab(&scratch, flags);
        command.args(["--memory-limit", "96M, 24M", "--format", format]);
        run(command.arg(&file)).expect_code(0).stdout
    };
    let report = Json::parse(&sweep("json"));
    assert_eq!(report.at("sweep.limit_bytes"), &json!([24 * MIB, 96 * MIB]));
    // Of three passes.
    for (result, passes) in report.list("results").iter().zip([3.0, 3.0, 1.0, 3.0]) {
        let read = result.number("storage_bytes.0") / (48 * MIB) as f64;
        within("passes from the disk", read, 0.8 * passes..1.2 * passes);
    }
    mentions(
        &sweep("text"),
        &["GB/s against the memory limit mmap 24 MiB"],
    );
    let html = sweep("html");
    assert!(html.matches("<polyline").count() == 2 && !html.contains("NaN"));
}

#[test]
fn a_file_in_use_is_measured_on_a_copy() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let file = scratch.warm_file("data", 16);
    let checksum = json_of(&mut commands::read(&file, ""))
        .at("checksum")
        .clone();
    let trial = |flags: &str| {
        let mut command = ab(
            &scratch,
            "--scenarios cold --readers pread --repeats 1 --no-attribution -f json",
        );
        command.arg(&file).args(flags.split_whitespace());
        command
    };
    let spares_it = |command: &mut Command, words: &str| {
        let finished = run(command).expect_code(0);
        mentions(&finished.stderr, &[words, "on a copy"]);
        let report = Json::parse(&finished.stdout);
        assert_eq!(report.at("results.0.checksum"), &checksum);
        assert_eq!(report.number("results.0.cached_share.0"), 0.0);
        within("still cached", cached_bytes(&file), (15 * MIB) as f64..);
        assert_eq!(files_in(scratch.path()).len(), 1);
    };
    for (words, how) in [("scan", "mapped"), ("read", "open")] {
        let user = Workload::new(words).arg(&file).named("engine").ready();
        spares_it(
            &mut trial(""),
            &format!("engine (pid {}) has it {how}", user.pid()),
        );
    }

    let _user = Workload::new("read").arg(&file).ready();
    let (inner, mut hidden) = (trial(""), Command::new("unshare"));
    hidden.args(["--pid", "--fork", "--mount-proc"]);
    spares_it(
        hidden.arg(inner.get_program()).args(inner.get_args()),
        "cannot be seen from here",
    );

    let said = run(&mut trial("--in-place")).expect_code(0).stderr;
    assert!(
        said.contains("will evict") && !said.contains("copy"),
        "{said}"
    );
}

#[test]
fn what_cannot_be_done_is_refused_before_the_work() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let huge = scratch.sparse_file("huge", 8 << 20);
    let _user = std::fs::File::open(&huge).unwrap();
    let spin = saved::file("healthy/spin");
    for (flags, code, words) in [
        (huge.display().to_string(), 1, "--in-place"),
        (
            format!("--like {}", spin.display()),
            1,
            "no process that reads",
        ),
        (
            format!("--like {}", spin.with_extension("txt").display()),
            1,
            "a finished report",
        ),
        ("--like /nonexistent".into(), 1, "cannot read"),
        ("--like mmap,data=1G,zipf".into(), 2, "not known"),
        ("--like data=1G --threads 4".into(), 2, "--threads"),
        ("--memory-limit 1,5G".into(), 2, "a point"),
        (
            "--memory-limit 1G,2G --scenarios cold".into(),
            2,
            "pressure",
        ),
    ] {
        assert_fails(&mut ab(&scratch, &flags), code, &[words]);
    }
    assert_eq!(files_in(scratch.path()).len(), 1);
}
