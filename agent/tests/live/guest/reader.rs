//! The readers on other kernels, and on hosts that refuse or fail.

use std::fs;
use std::path::PathBuf;

use pagestall_reader::Method;
use pagestall_testkit::commands::{assert_fails, json_of, read, refusing};
use pagestall_testkit::files::{Scratch, cached_bytes, chill, pattern};
use pagestall_testkit::{MIB, guest_only};

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn every_reader_agrees_and_direct_ones_are_direct() {
    let (_turn, scratch) = (guest_only(), Scratch::new());
    let path = scratch.join("data");
    fs::write(&path, pattern(2 * MIB + 1)).unwrap();
    let expected = json_of(&mut read(&path, "--reader pread"));
    for &method in Method::ALL {
        chill(&path);
        let report = json_of(read(&path, "--window 1M --reader").arg(method.name()));
        assert_eq!(report.at("checksum"), expected.at("checksum"));
        assert!(report.list("fallbacks").is_empty(), "{report}");
        let direct = crate::common::options().is_direct(method);
        assert_eq!(cached_bytes(&path) == 0.0, direct, "{method:?}");
    }
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn disabled_io_uring_is_an_error_with_a_remedy() {
    const SWITCH: &str = "/proc/sys/kernel/io_uring_disabled";
    struct Restore;
    impl Drop for Restore {
        fn drop(&mut self) {
            _ = fs::write(SWITCH, "0");
        }
    }
    let (_turn, scratch, _restore) = (guest_only(), Scratch::new(), Restore);
    let path = scratch.cold_file("data", 1);
    // The sysctl came with Linux 6.6.
    let has_switch = fs::exists(SWITCH).unwrap();
    if has_switch {
        fs::write(SWITCH, "2").unwrap();
    }
    for method in Method::ALL {
        let mut read = read(&path, "--window 1M --reader");
        read.arg(method.name());
        if !has_switch {
            refusing(&mut read, libc::SYS_io_uring_setup, libc::EPERM);
        }
        if method.name().starts_with("uring") {
            assert_fails(&mut read, 1, &["kernel.io_uring_disabled", "pread-direct"]);
        } else {
            assert_eq!(json_of(&mut read).at("bytes"), MIB);
        }
    }
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn a_read_error_from_the_drive_is_an_error_for_every_reader() {
    let _turn = guest_only();
    let path = PathBuf::from(std::env::var_os("PAGESTALL_BAD_FILE").unwrap());
    for method in Method::ALL {
        let mut read = read(&path, "--window 2M --reader");
        let words = [path.to_str().unwrap(), "at byte", "the drive"];
        assert_fails(read.arg(method.name()), 1, &words);
    }
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn direct_writes_that_fill_the_disk_leave_the_old_file() {
    let (_turn, scratch) = (guest_only(), Scratch::new());
    let disk = rustix::fs::statvfs(scratch.path()).unwrap();
    let filler = fs::File::create(scratch.join("filler")).unwrap();
    // Root may use the reserve too.
    let bytes = disk.f_bfree * disk.f_frsize - 30 * MIB;
    rustix::fs::fallocate(&filler, rustix::fs::FallocateFlags::empty(), 0, bytes).unwrap();
    crate::reader::limits::fills_up(scratch.path(), |program| {
        std::process::Command::new(program)
    });
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn the_cache_keeps_nothing_that_was_read_during_an_overwrite() {
    let _turn = guest_only();
    crate::reader::overwrites::overwrite_in_every_way();
}
