use std::os::unix::fs::MetadataExt;

use framehop::FrameAddress;
use pagestall_ledger::records::{KERNEL_FRAMES, Registers, StackRecord, USER_FRAMES, origin};
use pagestall_ledger::tables::{WaitKey, WaitTotals};
use pagestall_model::{Cause, Name, ProcessId};
use proptest::prelude::*;
use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::binaries::Binaries;
use super::elf::{Elf, Tables};
use super::*;
use crate::observe::host::Root;
use crate::observe::host::proc::Mapping;

const SITE: u64 = 2;

macro_rules! functions {
    ($($name:ident)+) => {$(
        #[inline(never)]
        fn $name() -> u64 {
            std::hint::black_box($name as fn() -> u64) as usize as u64
        }
    )+};
}
functions!(first second);

/// A stack of this process, by frame pointers.
fn record(id: u64, cause: Cause, frames: &[u64]) -> StackRecord {
    let mut user = [0; USER_FRAMES];
    user[..frames.len()].copy_from_slice(frames);
    StackRecord {
        id,
        site: SITE,
        process: 7,
        image: 0,
        registers: Registers {
            ip: frames[0],
            ..Registers::default()
        },
        top: 0,
        task: 0,
        registers_at: 0,
        pid: std::process::id(),
        tid: 0,
        cause: cause as u32,
        origin: origin::THREAD,
        stands_for: 1,
        length: 0,
        thread_name: [0; 16],
        kernel: [0; KERNEL_FRAMES],
        user,
    }
}

/// A line for each stack. `waits` are under the id of a stack, or of a site.
fn finish(
    records: &[StackRecord],
    waits: &[(u64, Cause, WaitTotals)],
    ledger: &[(Cause, u64)],
) -> Vec<String> {
    let mut period = Period::default();
    let process = period.window.processes.entry(ProcessId(7)).or_default();
    process.detailed = true;
    for (cause, ns) in ledger {
        process.usage.time_ns[*cause] = *ns;
    }
    let (mut traces, mut times) = (
        Traces::new(false, 100, Memory::new(Default::default())),
        Times::new(10, 100),
    );
    for record in records {
        times.add_stack(record, traces.add(record, &[]));
    }
    for &(stack, cause, totals) in waits {
        let key = WaitKey {
            process: 7,
            stack,
            cause: cause as u32,
            ..WaitKey::default()
        };
        times.add_waits(&[(key, totals)]);
    }
    let line = |stack: &Stack| {
        let frames = Vec::from_iter(stack.user.iter().map(Name::text)).join(";");
        let frames = frames.replace("pagestall::observe::stacks::tests::", "");
        format!("{};{frames} {}", stack.cause.key(), (stack.ns + 2) / 5 * 5)
    };
    named(&traces, times, &period, 100)
        .iter()
        .map(line)
        .collect()
}

#[test]
fn stacks_are_named_and_fitted_to_the_ledger() {
    let on_the_stack = 0u8;
    let records = [record(
        1,
        Cause::Futex,
        &[first(), &raw const on_the_stack as u64],
    )];
    let ledger = [(Cause::OnCpu, 5), (Cause::Futex, 60), (Cause::RunQueue, 40)];
    assert_eq!(
        finish(&records, &[(1, Cause::Futex, [90, 10, 0, 1])], &ledger),
        [
            "run_queue;[cut short];first 10",
            "futex;[cut short];first 60"
        ]
    );
}

#[test]
fn a_sites_other_waits_go_to_its_stacks_by_length_and_chance() {
    let mut records = [
        record(1, Cause::Idle, &[first()]),
        record(3, Cause::Idle, &[second()]),
    ];
    (records[0].stands_for, records[1].stands_for) = (5, 3);
    let waits = [(1, 30), (3, 20), (SITE, 1000), (SITE + 2, 500)];
    let waits = waits.map(|(id, ns)| (id, Cause::Idle, [ns, 0, 0, 1]));
    assert_eq!(
        finish(&records, &waits, &[(Cause::Idle, 1550)]),
        ["idle;[cut short];first 780", "idle;[cut short];second 270"],
        "and a site without a stack keeps its time"
    );
}

#[test]
fn samples_share_the_time_on_the_cpu() {
    let records = [first(), second(), second(), second()].map(|it| record(0, Cause::OnCpu, &[it]));
    assert_eq!(
        finish(&records, &[], &[(Cause::OnCpu, 60)]),
        [
            "on_cpu;[cut short];first 15",
            "on_cpu;[cut short];second 45"
        ]
    );
}

#[test]
fn what_could_not_be_read_is_not_called_cut_short() {
    let mut records = [
        record(1, Cause::Idle, &[first()]),
        record(3, Cause::DiskIo, &[first(), first()]),
    ];
    records[0].origin = origin::FIRST_SNAPSHOT;
    (records[1].pid, records[1].image) = (u32::MAX, 1);
    let waits = [
        (1, Cause::Idle, [5, 0, 0, 1]),
        (3, Cause::DiskIo, [5, 0, 0, 1]),
    ];
    assert_eq!(
        finish(&records, &waits, &[(Cause::Idle, 5), (Cause::DiskIo, 5)]),
        ["disk_io;[unknown] 5", "idle;first 5"]
    );
}

#[test]
fn time_from_before_the_window_comes_off_the_waits_that_began_there() {
    let mut records = [
        record(1, Cause::Idle, &[first()]),
        record(3, Cause::Idle, &[second()]),
    ];
    (records[1].origin, records[1].site) = (origin::FIRST_SNAPSHOT, SITE + 2);
    let waits = [
        (1, Cause::Idle, [30, 0, 0, 1]),
        (3, Cause::Idle, [50, 0, 0, 1]),
    ];
    assert_eq!(
        finish(&records, &waits, &[(Cause::Idle, 40)]),
        ["idle;[cut short];first 30", "idle;second 10"]
    );
}

#[test]
fn only_the_mapped_regular_file_is_read() {
    let directory = tempfile::tempdir().unwrap();
    let (fifo, file) = (directory.path().join("fifo"), directory.path().join("file"));
    mknodat(CWD, &fifo, FileType::Fifo, Mode::RUSR, 0).unwrap();
    std::fs::write(&file, "old").unwrap();
    let mut binaries = Binaries::new(true);
    let mut hold = |path: &std::path::Path, other_inode: u64| {
        let mapping = Mapping {
            addresses: 0..1,
            executable: true,
            offset: 0,
            device: (0, 0),
            inode: path.metadata().unwrap().ino() + other_inode,
            path: Name::from_os(path),
        };
        binaries.hold(&Root::default(), std::process::id(), &mapping, |_, _| None)
    };
    let held = [hold(&fifo, 0), hold(&file, 1), hold(&file, 0)];
    assert_eq!(hold(&file, 0), held[2]);
    let readable = || {
        held.map(|it| {
            binaries
                .get(it)
                .file
                .as_ref()
                .is_some_and(|it| it.path().is_some())
        })
    };
    assert_eq!(readable(), [false, false, true]);
    std::fs::write(&file, "overwritten").unwrap();
    assert_eq!(readable(), [false; 3]);
}

#[test]
fn a_library_that_is_copied_from_memory_has_what_its_file_has() {
    let (root, pid) = (Root::default(), std::process::id());
    let maps = root.maps(pid).unwrap();
    let is_libc = |it: &&Mapping| it.executable && it.file_name().starts_with(b"libc.");
    let mapping = maps.iter().find(is_libc).unwrap();
    // No file is found for a path that leads nowhere, at addresses that `map_files` does not have.
    let gone = Mapping {
        addresses: mapping.addresses.start..mapping.addresses.end - 1,
        path: Name::new("/nowhere/libc.so.6"),
        ..mapping.clone()
    };
    let (mut binaries, mut memory) = (Binaries::new(true), Memory::new(Default::default()));
    let thread = record(1, Cause::Idle, &[first()]);
    let held = [
        binaries.hold(&root, pid, mapping, |_, _| None),
        binaries.hold(&root, pid, &gone, |at, length| {
            memory.read(&thread, at, length)
        }),
    ];
    let length = mapping.addresses.end - mapping.addresses.start;
    let offsets = (mapping.offset..mapping.offset + length).step_by(997);
    let [opened, copied] = held.map(|it| {
        let binary = binaries.get(it);
        let tables = binary.tables.as_ref().unwrap();
        let starts = offsets
            .clone()
            .map(|it| tables.function_start(binary.elf.address(it)?));
        let names = symbols::file_names(binary, &offsets.clone().collect());
        (&binary.elf.build_id, Vec::from_iter(starts), names)
    });
    assert!(opened.2.len() > 100 && !opened.0.is_empty());
    assert_eq!(opened, copied);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: proptest::test_runner::RngSeed::Fixed(12),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The vDSO is a whole library of a few pages, so most damage falls on something that is read.
    #[test]
    fn a_damaged_library_panics_nobody(damage in prop::collection::vec(any::<(u16, u8)>(), 0..300)) {
        let (root, mut binaries) = (Root::default(), Binaries::new(true));
        let maps = root.maps(std::process::id()).unwrap();
        let mapping = maps.iter().find(|it| it.path.bytes() == b"[vdso]").unwrap();
        let number = binaries.hold(&root, std::process::id(), mapping, |_, _| None);
        let binary = binaries.get_mut(number);
        prop_assert!(binary.tables.is_some());
        let held = binary.file.as_mut().unwrap();
        let length = held.1.len();
        for (at, byte) in damage {
            std::os::unix::fs::FileExt::write_at(&held.0, &[byte], u64::from(at) % length).unwrap();
        }
        held.1 = held.0.metadata().unwrap();
        let loaded = std::fs::read(held.path().unwrap()).unwrap();
        let read = |at: u64, most: u64| {
            let rest = loaded.get(at.checked_sub(mapping.addresses.start)? as usize..)?;
            Some(rest[..rest.len().min(most as usize)].to_vec())
        };
        let maps = [Mapping { inode: 1, ..mapping.clone() }];
        let copy = image::rebuild(&maps, &maps[0], read, 1 << 20);
        prop_assert!(copy.is_none_or(|it| it.len() < 2 << 20));
        let elf = Elf::read(&held.0);
        let offsets = (0..length).step_by(61);
        let mut tables: Option<Tables> = elf.tables(&held.0, &mut (1 << 20));
        for address in offsets.clone().filter_map(|it| elf.address(it)) {
            let Some(tables) = &mut tables else { break };
            let mut registers = framehop::UnwindRegsNative::new(address, 4096, 8192);
            tables.function_start(address);
            _ = tables.step(FrameAddress::InstructionPointer(address), &mut registers, &mut Ok);
        }
        prop_assert!(symbols::file_names(binary, &offsets.collect()).len() as u64 <= length);
    }
}
