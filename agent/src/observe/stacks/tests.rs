use std::os::unix::fs::MetadataExt;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::binaries::Binaries;
use super::*;
use crate::ledger::records::{KERNEL_FRAMES, USER_FRAMES};
use crate::model::Name;
use crate::observe::host::Root;
use crate::observe::host::proc::Mapping;

#[inline(never)]
fn landmark() -> u64 {
    std::hint::black_box(landmark as fn() -> u64) as usize as u64
}

/// A stack of this process.
fn record(id: u64, cause: Cause, frames: &[u64]) -> StackRecord {
    let mut user = [0; USER_FRAMES];
    user[..frames.len()].copy_from_slice(frames);
    StackRecord {
        kind: 0,
        pid: std::process::id(),
        id,
        process: 7,
        image: 0,
        cause: cause as u32,
        seeded: 0,
        kernel: [0; KERNEL_FRAMES],
        user,
    }
}

fn finish(records: &[(StackRecord, StackTotals)], ledger: &[(Cause, u64)]) -> (Vec<String>, u64) {
    let mut period = Period::default();
    let process = period.window.processes.entry(ProcessId(7)).or_default();
    process.detailed = true;
    for (cause, ns) in ledger {
        process.usage.time_ns[*cause] = *ns;
    }
    let log = StackLog::new();
    let mut handler = log.handler();
    records.iter().for_each(|(record, _)| handler(record));
    let totals = records.iter().map(|(record, ns)| (record.id, *ns));
    let stacks = log.finish(&period, &totals.collect());
    let line = |stack: &Stack| {
        let frames: Vec<_> = stack.user.iter().map(Name::text).collect();
        format!("{};{} {}", stack.cause.key(), frames.join(";"), stack.ns)
    };
    let cut_short = stacks.iter().filter(|stack| stack.cut_short);
    let cut_short = cut_short.map(|stack| stack.ns).sum();
    (stacks.iter().map(line).collect(), cut_short)
}

#[test]
fn stacks_are_named_and_fitted_to_the_ledger() {
    let on_the_stack = 0u8;
    let junk = &raw const on_the_stack as u64;
    let records = [(record(1, Cause::Futex, &[landmark(), junk]), [90, 10])];
    let ledger = [(Cause::OnCpu, 5), (Cause::Futex, 60), (Cause::RunQueue, 40)];
    let (lines, cut_short) = finish(&records, &ledger);
    assert_eq!(
        lines,
        [
            "run_queue;pagestall::observe::stacks::tests::landmark 10",
            "futex;pagestall::observe::stacks::tests::landmark 60",
        ]
    );
    assert_eq!(cut_short, 70);
}

#[test]
fn frame_pointers_are_not_blamed_for_old_waits_or_vanished_processes() {
    let (mut seeded, mut gone) = (
        record(1, Cause::Idle, &[landmark()]),
        record(2, Cause::DiskIo, &[landmark(), landmark()]),
    );
    seeded.seeded = 1;
    (gone.pid, gone.image) = (u32::MAX, 1);
    let ledger = [(Cause::Idle, 5), (Cause::DiskIo, 5)];
    let (lines, cut_short) = finish(&[(seeded, [5, 0]), (gone, [5, 0])], &ledger);
    assert_eq!(lines[0], "disk_io;[unknown] 5");
    assert_eq!(cut_short, 0);
}

#[test]
fn time_from_before_the_window_comes_off_the_waits_that_began_there() {
    let (inside, mut seeded) = (
        record(1, Cause::Idle, &[landmark()]),
        record(2, Cause::Idle, &[1]),
    );
    seeded.seeded = 1;
    let (lines, _) = finish(
        &[(inside, [30, 0]), (seeded, [50, 0])],
        &[(Cause::Idle, 40)],
    );
    assert_eq!(
        lines,
        [
            "idle;[unknown] 10",
            "idle;pagestall::observe::stacks::tests::landmark 30"
        ]
    );
}

#[test]
fn only_the_mapped_regular_file_is_read() {
    let directory = tempfile::tempdir().unwrap();
    let (fifo, file) = (directory.path().join("fifo"), directory.path().join("file"));
    mknodat(CWD, &fifo, FileType::Fifo, Mode::RUSR, 0).unwrap();
    std::fs::write(&file, "old").unwrap();
    let mut binaries = Binaries::default();
    let mut hold = |path: &std::path::Path, other_inode: u64| {
        let mapping = Mapping {
            addresses: 0..1,
            executable: true,
            offset: 0,
            device: (0, 0),
            inode: path.metadata().unwrap().ino() + other_inode,
            path: Name::from_os(path),
        };
        binaries.hold(&Root::default(), std::process::id(), &mapping)
    };
    let held = [hold(&fifo, 0), hold(&file, 1), hold(&file, 0)];
    assert_eq!(hold(&file, 0), held[2]);
    let readable = || held.map(|binary| binaries.get(binary).path().is_some());
    assert_eq!(readable(), [false, false, true]);
    std::fs::write(&file, "overwritten").unwrap();
    assert_eq!(readable(), [false; 3]);
}
