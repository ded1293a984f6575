//! A file goes by the name by which its process uses it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use pagestall_testkit::cast::{Cast, Scene};
use pagestall_testkit::check::{mentions, near};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::mounts::Mounts;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, env, serial};

fn deep(folders: usize) -> PathBuf {
    ["d"].repeat(folders).into_iter().collect()
}

static PLAYED: LazyLock<(Scene, PathBuf)> = LazyLock::new(|| {
    let (_turn, scratch) = (serial(), Scratch::new());
    for folder in [
        &deep(300),
        Path::new("lower"),
        Path::new("linked"),
        Path::new("moved"),
    ] {
        fs::create_dir_all(scratch.join(folder)).unwrap();
    }
    let file = |name: &str| scratch.sparse_file(name, 2);
    // Each process uses the name that was made first, which the kernel lists last.
    for name in ["linked/0", "linked/mapped"] {
        fs::hard_link(file(name), scratch.join(format!("{name}-too"))).unwrap();
    }
    let (moved, _) = (file("moved/0"), ["lower/read", "lower/mapped"].map(file));
    let overlay = Mounts::overlay(&scratch);
    let containers = ["one", "two"].map(|name| {
        let script = format!("mkdir {name} && mount -t tmpfs none {name}");
        let mounts = Mounts::new(scratch.path(), &script);
        fs::write(
            mounts.reach(&scratch.join(name).join("data")),
            vec![1; 2 * MIB as usize],
        )
        .unwrap();
        mounts
    });
    let [shallow, deepest] =
        [100, 300].map(|folders| scratch.sparse_file(deep(folders).join("data"), 2));
    // `files` has closed its file by the time that anybody could look.
    let closing = |folder| Workload::new("files --count 1").arg(scratch.join(folder));
    let parts = [
        ("renamed", closing("moved")),
        ("link-read", closing("linked")),
        (
            "link-mapped",
            Workload::new("scan").arg(scratch.join("linked/mapped")),
        ),
        (
            "overlay-read",
            overlay.workload("read").arg(scratch.join("merged/read")),
        ),
        (
            "overlay-mapped",
            overlay.workload("scan").arg(scratch.join("merged/mapped")),
        ),
        (
            "one",
            containers[0].workload("scan").arg(scratch.join("one/data")),
        ),
        (
            "two",
            containers[1].workload("scan").arg(scratch.join("two/data")),
        ),
        ("deep", Workload::new("read").arg(shallow)),
        ("too-deep", Workload::new("read").arg(deepest)),
    ];
    let names = parts.each_ref().map(|(name, _)| *name);
    let cast = Cast::new(parts.map(|(name, workload)| (name, workload.arg("--passes=1"))));
    let scene = cast.play(|cast| {
        cast.run(&names);
        fs::rename(moved, scratch.join("moved/final")).unwrap();
    });
    (scene, scratch.path().into())
});

fn data_of(process: &str) -> Json {
    let files = PLAYED.0.process(process).list("files").into_iter();
    let mut data =
        files.filter(|file| file.at("code") == false && file.at("block_device") == false);
    data.next()
        .unwrap_or_else(|| panic!("{process} has no file"))
}

#[test]
fn renamed_linked_deep_and_overlaid_files_have_the_name_in_use() {
    PLAYED.0.is_sound();
    for (process, name) in [
        ("renamed", "moved/final".into()),
        ("link-read", "linked/0".into()),
        ("link-mapped", "linked/mapped".into()),
        ("overlay-read", "merged/read".into()),
        ("overlay-mapped", "merged/mapped".into()),
        ("deep", deep(100).join("data")),
    ] {
        let file = data_of(process);
        assert_eq!(
            Path::new(file.text("path")),
            PLAYED.1.join(name),
            "{process}"
        );
        near(
            process,
            file.number("inserted_bytes"),
            (2 * MIB) as f64,
            2.0,
        );
    }
}

#[test]
fn each_container_has_its_own_names() {
    for process in ["one", "two"] {
        // tmpfs has no inserts.
        if env::sees_file_faults() {
            let file = data_of(process);
            assert_eq!(
                Path::new(file.text("path")),
                PLAYED.1.join(process).join("data")
            );
            assert_eq!(file.at("path"), file.at("process_path"));
        }
    }
    assert!(data_of("deep").at("process_path").is_null());
}

#[test]
fn a_name_that_cannot_be_had_is_null_with_the_reason() {
    let file = data_of("too-deep");
    assert!(file.at("path").is_null(), "{file}");
    mentions(file.text("why_no_path"), &["too long"]);
}
