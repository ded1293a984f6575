//! `Writer`: whole files or none, and nothing in the page cache.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use pagestall_reader::{Error, Writer};
use pagestall_testkit::commands::refusing;
use pagestall_testkit::files::{Scratch, cached_bytes, files_in, pattern};
use pagestall_testkit::process::{Running, run};
use pagestall_testkit::{MIB, env, serial};

#[test]
fn any_length_in_any_pieces_is_on_the_disk_and_not_in_the_cache() {
    let _turn = serial();
    let scratch = Scratch::new();
    let (path, bytes) = (scratch.join("file"), pattern(11 * MIB + 1));
    for len in [
        1,
        4095,
        4096,
        2 << 20,
        (2 << 20) + 1,
        8 << 20,
        bytes.len(),
        0,
    ] {
        for piece in [1000, 3 << 20] {
            let mut writer = Writer::create(&path).unwrap();
            bytes[..len]
                .chunks(piece)
                .for_each(|it| writer.write_all(it).unwrap());
            assert_eq!(writer.fallbacks(), [""; 0]);
            let metadata = writer.finish().unwrap();
            assert_eq!(metadata.len(), len as u64);
            assert!(len == 0 || cached_bytes(&path) == 0.0, "{len}");
            assert!(fs::read(&path).unwrap() == bytes[..len], "{len}");
            // What was reserved ahead is given back.
            assert!(std::os::unix::fs::MetadataExt::blocks(&metadata) * 512 < len as u64 + MIB);
        }
    }
    assert_eq!(files_in(scratch.path()), [path]);
}

#[test]
fn until_the_finish_the_old_file_stays_and_it_passes_on_its_permissions() {
    let _turn = serial();
    let scratch = Scratch::new();
    let path = scratch.join("file");
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o660)).unwrap();
    let begin = || {
        let mut writer = Writer::create(&path).unwrap();
        writer.append(&pattern(9 * MIB)).unwrap();
        assert_eq!(files_in(scratch.path()), std::slice::from_ref(&path));
        writer
    };
    drop(begin());
    let taken = begin().finish_new().unwrap_err();
    assert!(
        matches!(taken, Error::Write { cause, .. } if cause.kind() == ErrorKind::AlreadyExists)
    );
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(
        begin().finish().unwrap().permissions().mode() & 0o777,
        0o660
    );
    for (bad, cause) in [
        (scratch.path().into(), "folder"),
        (scratch.join("no/file"), "No such"),
    ] {
        let said = Writer::create(&bad).err().unwrap().to_string();
        assert!(
            said.contains(cause) && said.contains(bad.to_str().unwrap()),
            "{said}"
        );
    }
}

/// The workload `replace` fills each version of a file with one byte, its number.
fn version(path: &Path, len: u64) -> u8 {
    let bytes = fs::read(path).unwrap();
    assert!(bytes.len() as u64 == len && bytes.iter().all(|it| *it == bytes[0]));
    bytes[0]
}

#[test]
fn after_kill_9_the_file_is_one_whole_version() {
    let _turn = serial();
    let scratch = Scratch::new();
    let (path, len) = (scratch.join("file"), 9 * MIB + 7);
    for round in 0..30 {
        let mut command = std::process::Command::new(env::workload());
        let writing = Running::start(
            command
                .args(["replace", "--bytes", &len.to_string()])
                .arg(&path),
        );
        assert!(writing.stderr.line_with("finished 1").is_some());
        // Only to spread the kills over the steps of a write.
        std::thread::sleep(std::time::Duration::from_micros(round * 900));
        drop(writing);
        assert!(version(&path, len) >= 1);
        // One that was killed between its link and its rename is whole too.
        files_in(scratch.path())
            .iter()
            .for_each(|it| _ = version(it, len));
    }
}

#[test]
fn the_next_writer_in_a_folder_removes_the_drafts_of_dead_writers_and_no_others() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let [path, in_use, other] = ["file", ".draft#1", ".draft#notes"].map(|it| scratch.join(it));
    for path in [&path, &in_use, &other] {
        fs::write(path, "old").unwrap();
    }
    // As a writer holds it on a file system that has no unnamed files.
    let lock = fs::File::open(&in_use).unwrap();
    lock.lock().unwrap();
    // This one gets as far as a writer that is killed between its link and its rename.
    let mut dying = std::process::Command::new(env::workload());
    dying.args(["replace", "--bytes", "5"]).arg(&path);
    refusing(&mut dying, libc::SYS_renameat, libc::EIO);
    run(refusing(&mut dying, libc::SYS_unlinkat, libc::EIO)).expect_code(1);
    assert_eq!(files_in(scratch.path()).len(), 4);

    let new = scratch.join("new");
    Writer::create(&new).unwrap().finish().unwrap();
    assert_eq!(files_in(scratch.path()), [in_use, other, path, new]);
}
