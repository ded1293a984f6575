//! `pagestall read`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use pagestall_reader::Method;
use pagestall_testkit::commands::{assert_fails, json_of, read, refusing};
use pagestall_testkit::files::{Scratch, cached_bytes, chill, pattern};
use pagestall_testkit::json::Json;
use pagestall_testkit::process::{Running, run, wait_for};
use pagestall_testkit::{MIB, env, serial};
use serde_json::json;

use crate::common::{samples, wide_batch, write_batch};

#[test]
fn the_checksum_depends_on_the_bytes_alone() {
    let _turn = serial();
    let scratch = Scratch::new();
    let path = scratch.join(OsStr::from_bytes(b"odd \xff\n name"));
    fs::write(&path, pattern(3 * MIB + 77)).unwrap();
    let checksum = |flags: &str, bytes: u64| {
        let report = json_of(&mut read(&path, flags));
        assert_eq!(
            (report.at("bytes"), report.at("fallbacks")),
            (&json!(bytes), &json!([]))
        );
        assert!(report.0.get("rows").is_none());
        report.text("checksum").to_owned()
    };
    let (whole, random) = (checksum("", 3 * MIB + 77), "--random 77 --count 500");
    let of_blocks = checksum(random, 38_500);
    assert_ne!(checksum(&format!("{random} --seed 1"), 38_500), of_blocks);
    for (index, method) in Method::ALL.iter().enumerate() {
        let flags = format!("--reader {} --threads {}", method.name(), index % 4 + 1);
        let twice = format!("{flags} --request-size 12K --depth 3 --repeat 2");
        assert_eq!(checksum(&twice, 6 * MIB + 154), whole);
        assert_eq!(checksum(&format!("{flags} {random}"), 38_500), of_blocks);
    }
    let file = File::options().write(true).open(&path).unwrap();
    file.write_all_at(&[0], 3 * MIB + 76).unwrap();
    assert_ne!(checksum("", 3 * MIB + 77), whole);
}

#[test]
fn sums_and_nulls_are_pyarrows() {
    let _turn = serial();
    let samples = samples();
    let expected = Json::parse(&fs::read_to_string(samples.join("numbers.json")).unwrap());
    for writer in ["feather", "pyarrow", "polars"] {
        let path = samples.join(format!("good/numbers-{writer}"));
        let all = json_of(&mut read(&path, ""));
        assert_eq!(
            (all.at("rows"), all.at("columns")),
            (&json!(70_000), &expected.0)
        );
        for method in Method::ALL {
            let other = json_of(read(&path, "--threads 3 --reader").arg(method.name()));
            assert_eq!(other.at("checksum"), all.at("checksum"));
            assert_eq!(other.at("columns"), &expected.0);
        }
        let two = json_of(read(&path, "--columns").arg("unit price, id,id,"));
        let chosen = json!({"unit price": expected.at("unit price"), "id": expected.at("id")});
        assert_eq!(two.at("columns"), &chosen);
        let raw = json_of(&mut read(&path, "--raw"));
        assert_eq!(raw.at("bytes"), path.metadata().unwrap().len());
    }
    let text = run(&mut read(&samples.join("good/numbers-polars"), "")).expect_code(0);
    assert!(text.stdout.contains("rows 70000") && text.stdout.contains("2449965000"));
}

#[test]
fn only_the_named_columns_are_read() {
    let _turn = serial();
    let scratch = Scratch::new();
    let path = scratch.join("wide");
    write_batch(&path, &wide_batch(200_000));
    chill(&path);
    // The shell's count includes the children that it has waited for.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$@" && cat /proc/$$/io >&2"#, "-"]);
    shell
        .arg(env::binary())
        .arg("read")
        .arg(&path)
        .arg("--columns=c1,c6");
    // The first run may have to read the programs themselves.
    run(&mut shell).expect_code(0);
    let counts = run(&mut shell).expect_code(0).stderr;
    let read = counts
        .lines()
        .find_map(|line| line.strip_prefix("read_bytes: "));
    let read: u64 = read.unwrap().parse().unwrap();
    assert!((3_200_000..3_300_000).contains(&read), "{counts}");
    assert_eq!(cached_bytes(&path), 0.0);
}

#[test]
fn uring_tokio_starts_no_thread_of_its_own() {
    let _turn = serial();
    let scratch = Scratch::new();
    let flags = "--reader uring-tokio --threads 1 --duration 1m";
    let running = Running::start(&mut read(&scratch.cold_file("data", 8), flags));
    let proc = Path::new("/proc").join(running.pid().to_string());
    let read = || pagestall_testkit::cgroup::counter(proc.join("io"), "read_bytes:");
    wait_for("a few passes", || (read() > 64e6).then_some(()));
    let tasks = fs::read_dir(proc.join("task")).unwrap();
    let names = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
    // The main thread and the one that scans. The kernel may add workers.
    assert_eq!(names.filter(|name| !name.starts_with("iou-")).count(), 2);
}

#[test]
fn what_the_kernel_refuses_is_reported() {
    let _turn = serial();
    let scratch = Scratch::new();
    let path = scratch.cold_file("data", 2);
    let checksum = json_of(&mut read(&path, "")).at("checksum").clone();
    let fallback = |command: &mut Command, words: &str| {
        let report = json_of(command);
        assert_eq!(report.at("checksum"), &checksum);
        assert!(report.text("fallbacks.0").contains(words), "{report}");
    };
    let in_memory = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    fs::copy(&path, &in_memory).unwrap();
    for reader in ["uring", "uring-tokio"] {
        let flags = format!("--reader {reader}");
        fallback(&mut read(in_memory.path(), &flags), "no direct I/O");
        let mut command = read(&path, &flags);
        let unregistered = refusing(&mut command, libc::SYS_io_uring_register, libc::ENOMEM);
        fallback(unregistered, "no registered buffers");
        let mut command = read(&path, &flags);
        let refused = refusing(&mut command, libc::SYS_io_uring_setup, libc::EPERM);
        assert_fails(refused, 1, &["io_uring is not available", "seccomp"]);
    }
}

#[test]
fn bad_input_is_named_with_its_cause() {
    let _turn = serial();
    let samples = samples();
    let fifo = samples.join("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
    fs::write(samples.join("empty"), "").unwrap();
    fs::create_dir(samples.join("no-data")).unwrap();
    fs::write(samples.join("cut"), b"ARROW1\0\0 and no more than that").unwrap();
    for (name, flags, cause) in [
        ("missing", "", "No such file"),
        ("no-data", "", "directory without data files"),
        ("fifo", "", "pipe"),
        ("/proc/self/status", "", "its size"),
        ("cut", "", "cut short"),
        ("empty", "--columns id", "is empty"),
        ("odd/int128", "", r#""huge" that holds 128-bit integers"#),
        ("odd/int128", "--columns nested", r#""nested" that holds"#),
        ("other/stream", "--columns id", "Arrow stream"),
        ("other/feather-v1", "--columns id", "Feather v1"),
        (
            "good/numbers-polars",
            "--columns id,Name",
            r#""Name"; did you mean "name"? Its columns are ["id", "small""#,
        ),
    ] {
        assert_fails(&mut read(&samples.join(name), flags), 1, &[name, cause]);
    }
    let empty = samples.join("empty");
    assert_eq!(json_of(&mut read(&empty, "")).at("bytes"), 0);
    for flags in [
        "--threads 0",
        "--reader fast",
        "--columns ,",
        "--random 0",
        "--random 4K --columns id",
        "--request-size 100",
        "--buffered",
        "--advice random",
    ] {
        assert_fails(&mut read(&empty, flags), 2, &["error"]);
    }
}

#[test]
fn odd_files_give_the_columns_that_can_be_had() {
    let _turn = serial();
    let samples = samples();
    let read = |name, flags| read(&samples.join("odd").join(name), flags);
    for name in ["int128", "nulls", "repeats", "wide"] {
        assert_eq!(
            json_of(&mut read(name, "--columns id")).at("columns.id.sum"),
            6,
            "{name}"
        );
    }
    assert_eq!(
        json_of(&mut read("nulls", "--columns id")).at("columns.id.nulls"),
        1
    );
    assert_eq!(json_of(&mut read("nulls", "--columns lists")).at("rows"), 4);
    let sum = |sum| json!({"nulls": 0, "sum": sum});
    let distinct = json!({"id": sum(6), "id#3": sum(7), "id#2": sum(8)});
    assert_eq!(json_of(&mut read("repeats", "")).at("columns"), &distinct);

    let said = run(&mut read("wide", "--columns mesure_1234"))
        .expect_code(1)
        .stderr;
    assert!(
        said.contains(r#"did you mean "measure_1234"?"#) && said.len() < 500,
        "{said}"
    );
}

#[test]
fn a_look_alike_is_read_as_bytes_and_called_by_its_name() {
    let _turn = serial();
    let samples = samples();
    for (name, what) in [
        ("parquet", "Parquet"),
        ("stream", "Arrow stream"),
        ("feather-v1", "Feather v1"),
    ] {
        let path = samples.join("other").join(name);
        let whole = json_of(&mut read(&path, ""));
        assert_eq!(whole.at("bytes"), path.metadata().unwrap().len());
        let text = run(&mut read(&path, "")).expect_code(0).stdout;
        for said in [whole.text("notes.0"), &text] {
            assert!(
                said.contains(what) && said.contains("read as bytes"),
                "{said}"
            );
        }
        assert_eq!(json_of(&mut read(&path, "--raw")).at("notes"), &json!([]));
    }
}

#[test]
fn sizes_are_taken_in_either_kind_of_megabyte() {
    let _turn = serial();
    let scratch = Scratch::new();
    let path = scratch.cold_file("data", 2);
    let report = json_of(&mut read(&path, "--window 16MB --request-size 1MB"));
    assert_eq!(report.at("bytes"), 2 * MIB);
    assert_eq!(report.at("fallbacks"), &json!([]));
}
