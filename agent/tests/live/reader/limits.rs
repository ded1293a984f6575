//! The readers and the writer under a memory limit, on a full disk, and in `ab`.

use std::fs;
use std::path::{Path, PathBuf};

use pagestall_testkit::cgroup::{Cgroup, inside};
use pagestall_testkit::commands::{ab, assert_fails, json_of, read, result};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::mounts::Mounts;
use pagestall_testkit::process::run;
use pagestall_testkit::{MIB, env, serial};
use serde_json::json;

use crate::common::{samples, wide_batch, write_batch};

#[test]
fn memory_does_not_grow_with_the_file() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (bytes, one_batch) = (scratch.cold_file("bytes", 96), scratch.join("one-batch"));
    write_batch(&one_batch, &wide_batch(1_000_000));
    for path in [bytes, one_batch] {
        for reader in ["uring", "uring-tokio"] {
            // A new one each time: io_uring frees a process's buffers some time after its exit.
            let cgroup = Cgroup::memory(Some(24));
            let mut read = read(&path, "--threads 2 --window 4M --reader");
            let report = json_of(&mut inside(cgroup.directory(), read.arg(reader)));
            assert!(report.number("bytes") > 64e6);
            assert_eq!(report.at("fallbacks"), &json!([]));
        }
    }
}

#[test]
fn on_a_full_disk_it_fails_and_leaves_the_old_file_and_the_free_space() {
    let (_turn, scratch) = (serial(), Scratch::new());
    fs::create_dir(scratch.join("small")).unwrap();
    let mounts = Mounts::new(scratch.path(), "mount -t tmpfs -o size=12m tmpfs small");
    fills_up(&scratch.join("small"), |program| mounts.command(program));
}

/// `folder` has room for 8 to 30 MiB.
pub fn fills_up(folder: &Path, command: impl Fn(&Path) -> std::process::Command) {
    let path: PathBuf = folder.join("file");
    let replace = |bytes: u64| {
        let flags = ["replace", "--times", "1", "--bytes", &bytes.to_string()].map(String::from);
        run(command(env::workload()).args(flags).arg(&path))
    };
    let state = || {
        let script = r#"cd "$0" && ls -A && md5sum file"#;
        run(command(Path::new("sh")).args(["-c", script]).arg(folder))
            .expect_code(0)
            .stdout
    };
    replace(3 * MIB).expect_code(0);
    let before = state();
    let said = replace(64 * MIB).expect_code(1).stderr;
    assert!(
        said.contains("No space left") && said.contains(path.to_str().unwrap()),
        "{said}"
    );
    assert_eq!(state(), before);
    replace(4 * MIB).expect_code(0);
}

#[test]
fn only_the_chosen_columns_are_read_also_by_ab() {
    let (_turn, samples) = (serial(), samples());
    let file = samples.join("parquet/none");
    let sizes = Json::parse(&fs::read_to_string(samples.join("parquet.json")).unwrap());
    assert_eq!(
        json_of(&mut read(&file, "--columns small")).at("bytes"),
        sizes.at("small")
    );
    let flags =
        "--columns id --scenarios cold --readers mmap,uring-cached --repeats 1 --no-attribution";
    let report = json_of(ab(&samples, flags).arg(&file));
    assert_eq!(
        result(&report, "cold", "uring-cached").at("bytes"),
        sizes.at("id")
    );
    assert_fails(
        &mut read(&file, "--columns Name"),
        1,
        &[r#"did you mean "name""#],
    );
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, &bytes[..bytes.len() - 1]).unwrap();
    assert_fails(
        &mut read(&file, "--columns id"),
        1,
        &["Parquet", "cut short"],
    );
}
