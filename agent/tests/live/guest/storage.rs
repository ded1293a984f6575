//! Storage that is more than a disk: stacked devices, I/O limits, snapshots and huge pages.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cast::{Cast, Scene};
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{near, sum, within};
use pagestall_testkit::files::{Scratch, chill};
use pagestall_testkit::json::Json;
use pagestall_testkit::mounts::Mounts;
use pagestall_testkit::setting::Setting;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, guest_only, process};
use rustix::fs::{major, minor};

fn spare_disks() -> [String; 2] {
    let disks = std::env::var("PAGESTALL_SPARE_DISKS").unwrap();
    let (first, second) = disks.split_once(' ').unwrap();
    [first, second].map(String::from)
}

/// "8:0".
fn numbers(device: u64) -> String {
    format!("{}:{}", major(device), minor(device))
}

/// Reads completed and bytes read, over both spare disks.
fn diskstats() -> [f64; 2] {
    let field = |disk: &String, index| {
        let stat = fs::read_to_string(disk.replace("/dev/", "/sys/block/") + "/stat").unwrap();
        stat.split_whitespace()
            .nth(index)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let both = |index| {
        spare_disks()
            .iter()
            .map(|disk| field(disk, index))
            .sum::<f64>()
    };
    [both(0), both(2) * 512.0]
}

/// A device-mapper device.
struct Mapped(&'static str);

impl Mapped {
    fn new(name: &'static str, table: &str) -> Self {
        process::run(Command::new("dmsetup").args(["create", name, "--table", table]))
            .expect_code(0);
        Self(name)
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        _ = Command::new("dmsetup").args(["remove", self.0]).status();
    }
}

/// /dev/md0, a RAID1 over the spare disks.
struct Mirror;

impl Mirror {
    fn new() -> Self {
        fs::write("/sys/module/md_mod/parameters/new_array", "md0").unwrap();
        for (file, value) in [
            ("level", "raid1"),
            ("raid_disks", "2"),
            ("metadata_version", "none"),
        ] {
            Self::set(file, value);
        }
        for (slot, disk) in spare_disks().iter().enumerate() {
            Self::set("new_dev", &numbers(fs::metadata(disk).unwrap().rdev()));
            Self::set(
                &(disk.replace("/dev/", "dev-") + "/slot"),
                &slot.to_string(),
            );
        }
        for (file, value) in [
            ("component_size", "65536"),
            ("resync_start", "none"),
            ("array_state", "active"),
        ] {
            Self::set(file, value);
        }
        Self
    }

    fn set(file: &str, value: &str) {
        fs::write(Path::new("/sys/block/md0/md").join(file), value)
            .unwrap_or_else(|error| panic!("{file}: {error}"));
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        _ = fs::write("/sys/block/md0/md/array_state", "clear");
    }
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn a_read_from_a_stripe_counts_once() {
    let _turn = guest_only();
    let [first, second] = spare_disks();
    let _stripe = Mapped::new(
        "stripe",
        &format!("0 409600 striped 2 128 {first} 0 {second} 0"),
    );
    let cast = Cast::new([(
        "reader",
        Workload::new("read /dev/mapper/stripe --direct --mib 32 --passes 1"),
    )]);
    let before = diskstats();
    let scene = cast.play(|cast| cast.run(&["reader"]));
    let after = diskstats();
    scene.is_sound();
    scene.agrees("reader", "block_io.read_bytes", "bytes", 2.0);
    let reader = scene.process("reader");
    near(
        "requests",
        reader.number("block_io.read_requests"),
        after[0] - before[0],
        2.0,
    );
    near(
        "bytes",
        reader.number("block_io.read_bytes"),
        after[1] - before[1],
        2.0,
    );
}

/// Each process has the bytes of its /proc/PID/io, and nobody else on the host has them too.
fn are_counted_once(parts: Vec<(&'static str, Workload)>) {
    let names = Vec::from_iter(parts.iter().map(|(name, _)| *name));
    let cast = Cast::new(parts);
    rustix::fs::sync();
    let watching = Attribute::json().watch();
    let truths = Vec::from_iter(names.iter().map(|name| cast[name].run()));
    let report = watching.report();
    for way in ["read_bytes", "write_bytes"] {
        let (ours, theirs) = (format!("block_io.{way}"), format!("run.{way}"));
        for (name, truth) in names
            .iter()
            .zip(&truths)
            .filter(|it| it.1.number(&theirs) > MIB as f64)
        {
            near(
                name,
                report.entry("processes", "name", *name).number(&ours),
                truth.number(&theirs),
                2.0,
            );
        }
        near(
            "the host's",
            sum(&report.list("processes"), &ours),
            sum(&truths, &theirs),
            5.0,
        );
    }
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn io_through_a_mirror_a_cipher_or_a_limit_counts_once() {
    let (_turn, scratch, limited) = (guest_only(), Scratch::new(), Cgroup::memory(None));
    let _mirror = Mirror::new();
    let _crypt = Mapped::new(
        "crypt",
        &format!(
            "0 65536 crypt aes-cbc-plain {} 0 /dev/md0 65536",
            "ab".repeat(16)
        ),
    );
    let limit = format!(
        "{} rbps=8388608 wbps=8388608",
        numbers(scratch.path().metadata().unwrap().dev())
    );
    fs::write(limited.directory().join("io.max"), limit).unwrap();
    let (read, write) = ("read --passes 1 --mib 8", "write --direct --mib 8");
    are_counted_once(vec![
        ("crypt-write", Workload::new(write).arg("/dev/mapper/crypt")),
        (
            "crypt-synced",
            Workload::new("write --sync --mib 8 /dev/mapper/crypt"),
        ),
        (
            "crypt-read",
            Workload::new(read).arg("--direct").arg("/dev/mapper/crypt"),
        ),
        ("mirror-write", Workload::new(write).arg("/dev/md0")),
        (
            "limited-read",
            Workload::new(read)
                .arg(scratch.cold_file("old", 8))
                .inside(&limited),
        ),
        (
            "limited-write",
            Workload::new(write)
                .arg(scratch.join("new"))
                .inside(&limited),
        ),
    ]);
}

fn file(scene: &Scene, path: &Path) -> Json {
    scene
        .process("engine")
        .entry("files", "path", path.to_str())
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn a_file_and_its_btrfs_snapshot_are_two_files() {
    /// BTRFS_IOC_SNAP_CREATE, which takes a descriptor and then a name, in 4 KiB.
    const SNAPSHOT: libc::Ioctl = 0x5000_9401;
    let (_turn, scratch) = (guest_only(), Scratch::new());
    let mounts = Mounts::new(
        scratch.path(),
        "mkdir top && mount -t btrfs $PAGESTALL_BTRFS_DISK top",
    );
    let paths = ["top/data", "top/copy/data"].map(|name| scratch.join(name));
    fs::write(mounts.reach(&paths[0]), vec![1; 4 * MIB as usize]).unwrap();
    chill(&mounts.reach(&paths[0]));
    let top = File::open(mounts.reach(&scratch.join("top"))).unwrap();
    let mut arguments = [&i64::from(top.as_raw_fd()).to_ne_bytes()[..], b"copy"].concat();
    arguments.resize(4096, 0);
    // SAFETY: the kernel reads that many bytes.
    let status = unsafe { libc::ioctl(top.as_raw_fd(), SNAPSHOT, arguments.as_ptr()) };
    assert_eq!(status, 0);

    let cast = Cast::new([(
        "engine",
        mounts
            .workload("scan --passes 1")
            .arg(&paths[0])
            .arg(&paths[1]),
    )]);
    let scene = cast.play(|cast| cast.run(&["engine"]));
    for path in &paths {
        near(
            "inserted",
            file(&scene, path).number("inserted_bytes"),
            (4 * MIB) as f64,
            2.0,
        );
    }
    assert_eq!(
        file(&scene, &paths[0]).at("inode"),
        file(&scene, &paths[1]).at("inode")
    );
}

#[test]
#[ignore = "needs a guest: cargo xtask vm"]
fn reserved_huge_pages_are_not_page_cache() {
    let (_turn, scratch) = (guest_only(), Scratch::new());
    let _reserved = Setting::new("/proc/sys/vm/nr_hugepages", 4);
    let mounts = Mounts::new(scratch.path(), "mkdir huge && mount -t hugetlbfs none huge");
    let path = scratch.join("huge/data");
    File::create(mounts.reach(&path))
        .unwrap()
        .set_len(8 * MIB)
        .unwrap();
    let cast = Cast::new([("engine", mounts.workload("scan --passes 1").arg(&path))]);
    let scene = cast.play(|cast| cast.run(&["engine"]));
    assert_eq!(
        mounts.reach(&path).metadata().unwrap().blocks() * 512,
        8 * MIB
    );
    within(
        "inserted",
        scene.process("engine").number("page_cache.inserted_bytes"),
        ..MIB as f64,
    );
}
