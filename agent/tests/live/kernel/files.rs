//! Figures by file, and the files' names.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use pagestall_testkit::cast::{Cast, Scene};
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{near, within};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, env, serial};
use rustix::fs::{major, minor};

struct Played {
    scene: Scene,
    directory: PathBuf,
    small: fs::Metadata,
}

static PLAYED: LazyLock<Played> = LazyLock::new(|| {
    let _turn = serial();
    let scratch = Scratch::new();
    let scan = || Workload::new("scan --advice random --passes 1");
    let (small, large) = (scratch.cold_file("small", 2), scratch.cold_file("large", 6));
    let cut = scratch.cold_file("cut", 8);
    let removed = scratch.cold_file("removed", 8);

    fs::create_dir(scratch.join("volume")).unwrap();
    fs::create_dir(scratch.join("mounted")).unwrap();
    scratch.cold_file("volume/data", 2);
    let mut contained = Command::new("unshare");
    contained.current_dir(scratch.path());
    contained.args([
        "--mount",
        "sh",
        "-c",
        r#"mount -o bind volume mounted && exec "$@""#,
        "-",
    ]);
    contained.arg(env::workload());

    let cgroup = Cgroup::memory(None);
    let parts = [
        ("two-files", scan().arg(&small).arg(large)),
        (
            "deleter",
            scan().arg("--delete").arg(scratch.cold_file("gone", 2)),
        ),
        (
            "contained",
            Workload::under(contained, "scan --passes 1 mounted/data"),
        ),
        (
            "advised",
            Workload::new("scan --chill --passes 3").arg(scratch.cold_file("advised", 8)),
        ),
        ("truncated", Workload::new("read --passes 1").arg(&cut)),
        ("removed", Workload::new("read --passes 1").arg(&removed)),
    ];
    let cast = Cast::new(parts.map(|(name, workload)| (name, workload.inside(&cgroup))));
    let scene = cast.play(|cast| {
        cast.run(&["two-files"]);
        cast.run(&["deleter", "contained", "advised", "truncated", "removed"]);
        File::create(&cut).unwrap();
        fs::remove_file(&removed).unwrap();
    });
    Played {
        scene,
        directory: scratch.path().into(),
        small: small.metadata().unwrap(),
    }
});

#[track_caller]
fn file(process: &str, name: &str) -> Json {
    let path = PLAYED.directory.join(name);
    PLAYED
        .scene
        .process(process)
        .entry("files", "path", path.to_str())
}

#[test]
fn causes_add_up() {
    PLAYED.scene.is_sound();
}

#[test]
fn files_are_named_and_ranked() {
    let (small, large) = (file("two-files", "small"), file("two-files", "large"));
    let listed = PLAYED.scene.process("two-files").list("files");
    assert!(listed[0] == large && listed[1] == small);
    assert_eq!(small.at("inode"), PLAYED.small.ino());
    let device = PLAYED.small.dev();
    assert_eq!(
        small.text("device"),
        format!("{}:{}", major(device), minor(device))
    );
    assert_eq!(
        (small.at("deleted"), small.at("code")),
        (&false.into(), &false.into())
    );
    near(
        "small",
        small.number("inserted_bytes"),
        (2 * MIB) as f64,
        2.0,
    );
    near(
        "large",
        large.number("inserted_bytes"),
        (6 * MIB) as f64,
        2.0,
    );
}

#[test]
fn faults_are_split_by_file_or_null() {
    let (small, large) = (file("two-files", "small"), file("two-files", "large"));
    if !env::sees_file_faults() {
        for figure in ["faults", "major_faults", "wait_seconds"] {
            assert!(small.at(figure).is_null(), "{figure}");
        }
        return;
    }
    for figure in ["faults", "major_faults"] {
        near(
            figure,
            small.number(figure),
            (2 * MIB / env::page_bytes()) as f64,
            1.0,
        );
        near(
            figure,
            large.number(figure),
            (6 * MIB / env::page_bytes()) as f64,
            1.0,
        );
    }
    let waited = small.number("wait_seconds") + large.number("wait_seconds");
    near(
        "waited",
        waited,
        PLAYED
            .scene
            .process("two-files")
            .number("seconds.file_fault"),
        2.0,
    );
}

#[test]
fn a_deleted_file_keeps_its_name() {
    let gone = file("deleter", "gone");
    assert_eq!(gone.at("deleted"), true);
    near(
        "inserted",
        gone.number("inserted_bytes"),
        (2 * MIB) as f64,
        2.0,
    );
}

#[test]
fn a_file_in_another_mount_namespace_is_named() {
    let first = &PLAYED.scene.process("contained").list("files")[0];
    let names = ["volume/data", "mounted/data"].map(|name| PLAYED.directory.join(name));
    assert!(names.contains(&first.text("path").into()), "{first}");
    near(
        "inserted",
        first.number("inserted_bytes"),
        (2 * MIB) as f64,
        2.0,
    );
}

#[test]
fn advice_and_truncation_are_not_eviction() {
    PLAYED.scene.agrees(
        "advised",
        "page_cache.inserted_bytes",
        "run.read_bytes",
        2.0,
    );
    within(
        "refaults",
        file("advised", "advised").number("inserted_bytes"),
        (16 * MIB) as f64..,
    );
    for name in ["advised", "truncated", "removed"] {
        let process = PLAYED.scene.process(name);
        assert_eq!(process.number("page_cache.evicted_bytes"), 0.0, "{name}");
        assert_eq!(process.number("page_cache.refault_bytes"), 0.0, "{name}");
        assert!(process.list("evicted_by").is_empty(), "{name}");
    }
}
