//! `Writer` on a small ext4 file system, against the kernel's count of its free space.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use pagestall_reader::Writer;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::mounts::Mounts;
use pagestall_testkit::process::{run, wait_for};
use pagestall_testkit::{MIB, env, serial};
use rustix::fs::{FallocateFlags, fallocate, statvfs};

struct Disk {
    folder: PathBuf,
    _mounts: Mounts,
    _scratch: Scratch,
}

impl Disk {
    fn new(mib: u64) -> Self {
        let scratch = Scratch::new();
        scratch.sparse_file("image", mib);
        let script = "mkfs.ext4 -q -m 0 -b 4096 -T largefile -E lazy_journal_init image \
                      && mkdir disk && mount -o loop,noinit_itable image disk";
        let mounts = Mounts::new(scratch.path(), script);
        Self {
            folder: mounts.reach(&scratch.join("disk")),
            _mounts: mounts,
            _scratch: scratch,
        }
    }

    fn free(&self) -> u64 {
        let disk = statvfs(&self.folder).unwrap();
        disk.f_bavail * disk.f_frsize
    }

    fn writer(&self, name: &str) -> Writer {
        Writer::create(self.folder.join(name)).unwrap()
    }

    /// Takes all the free space but `left`, as another program would.
    fn fill(&self, left: u64) {
        let filler = File::create(self.folder.join("filler")).unwrap();
        fallocate(&filler, FallocateFlags::empty(), 0, self.free() - left).unwrap();
    }
}

fn append(writer: &mut Writer, mib: u64) {
    writer.append(&vec![7; (mib * MIB) as usize]).unwrap();
}

#[test]
fn files_that_fit_together_are_written_together_and_leave_the_rest_free() {
    let (_turn, disk) = (serial(), Disk::new(64));
    disk.fill(49 * MIB);
    let mut writers = ["a", "b", "c", "d"].map(|name| disk.writer(name));
    for written in [4, 8, 12] {
        writers.iter_mut().for_each(|it| append(it, 4));
        assert!(disk.free() > (48 - 4 * written) * MIB, "{}", disk.free());
    }
    for writer in writers {
        assert_eq!(writer.finish().unwrap().len(), 12 * MIB);
    }
}

/// A writer that has 14 MiB written, and more reserved.
fn reserving(disk: &Disk) -> (Writer, u64) {
    let (before, mut writer) = (disk.free(), disk.writer("first"));
    append(&mut writer, 14);
    let ahead = (before - disk.free()).saturating_sub(14 * MIB);
    assert!(ahead <= before / 100, "{ahead} of {before}");
    (writer, before - 14 * MIB)
}

fn assert_whole(disk: &Disk, mut writer: Writer, more_mib: u64) {
    append(&mut writer, more_mib);
    writer.finish().unwrap();
    let bytes = fs::read(disk.folder.join("first")).unwrap();
    assert!(bytes == vec![7; ((14 + more_mib) * MIB) as usize]);
}

#[test]
fn what_one_writer_has_reserved_goes_to_another_that_needs_it() {
    let (_turn, disk) = (serial(), Disk::new(1400));
    let (first, rest) = reserving(&disk);
    let filler = File::create(disk.folder.join("filler")).unwrap();
    // The first has at most 14 MiB reserved, and the second needs nearly all of that.
    fallocate(&filler, FallocateFlags::empty(), 0, rest - 15 * MIB).unwrap();
    let mut second = disk.writer("second");
    append(&mut second, 14);
    assert_eq!(second.finish().unwrap().len(), 14 * MIB);
    assert_whole(&disk, first, 0);
}

#[test]
fn a_writer_that_pauses_keeps_only_what_it_has_written() {
    let (_turn, disk) = (serial(), Disk::new(1400));
    let (writer, rest) = reserving(&disk);
    wait_for("the space", || (disk.free() + MIB > rest).then_some(()));
    assert_whole(&disk, writer, 5);
}

#[test]
fn a_file_within_the_limit_on_file_sizes_is_written() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let mut limited = Command::new("prlimit");
    limited
        .arg(format!("--fsize={}", 7 * MIB))
        .arg(env::workload());
    limited.args(["replace", "--times", "1", "--bytes", &(7 * MIB).to_string()]);
    run(limited.arg(scratch.join("file"))).expect_code(0);
}
