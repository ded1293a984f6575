//! Unwinds constructed stacks with tables from the arm64 compiler.

use std::fs::{self, File};
use std::process::Command;

use framehop::FrameAddress;
use framehop::aarch64::UnwinderAarch64;
use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use pagestall_ledger::records::Registers;
use pagestall_testkit::process::run;
use proptest::prelude::*;

use super::super::arm64;
use super::super::elf::{Bytes, Elf, Tables};
use super::super::memory::CopiedStack;
use super::remove_marks;

/// Each function calls the one before it. Each has a frame of 16 bytes that begins with its return
/// address. The no-ops put the mark's value, 0x2d, among the operands of `middle`'s table.
const SOURCE: &str = r#"
    #define LINK(name, next, first) \
        __attribute__((noipa)) void name(void) { __asm__ volatile(first); next(); __asm__ volatile(""); }
    __attribute__((noipa)) void leaf(void) {}
    LINK(inner, leaf, "")
    LINK(middle, inner, ".rept 0x12d\nnop\n.endr\n.cfi_def_cfa_offset 0x2d\n.cfi_def_cfa_offset 16\n"
                        "nop\n.cfi_def_cfa_offset 0x2d\n.rept 0x12d\nnop\n.endr\n.cfi_def_cfa_offset 16")
    LINK(outer, middle, "")
    LINK(start, outer, "")
"#;
const SIGNATURE: u64 = 0x002b << 48;
const STACK: u64 = 0x7000_0000;

fn compiled(protection: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("chain.c"), SOURCE).unwrap();
    let flags = "-O2 -fomit-frame-pointer -fno-toplevel-reorder -nostdlib -static -e start \
                 -Wl,--eh-frame-hdr chain.c -o chain";
    let mut compiler = Command::new("aarch64-linux-gnu-gcc");
    compiler.arg(format!("-mbranch-protection={protection}"));
    run(compiler.args(flags.split(' ')).current_dir(&folder)).expect_code(0);
    folder
}

/// The address and contents of a section.
fn section<'a>(file: &'a [u8], name: &str) -> (u64, &'a [u8]) {
    let sections = FileHeader64::<LE>::parse(file)
        .unwrap()
        .sections(LE, file)
        .unwrap();
    let (_, section) = sections.section_by_name(LE, name.as_bytes()).unwrap();
    (section.sh_addr(LE), section.data(LE, file).unwrap())
}

/// The address after each `bl` instruction.
fn return_addresses(file: &[u8]) -> Vec<u64> {
    let (start, code) = section(file, ".text");
    let instructions = code.chunks(4).zip((start + 4..).step_by(4));
    instructions
        .filter(|it| it.0[3] >> 2 == 0b10_0101)
        .map(|it| it.1)
        .collect()
}

#[test]
fn signed_return_addresses_are_unwound_without_frame_pointers() {
    for protection in ["none", "standard", "pac-ret+leaf", "pac-ret+b-key"] {
        let folder = compiled(protection);
        let path = folder.path().join("chain");
        let (file, calls) = (
            File::open(&path).unwrap(),
            return_addresses(&fs::read(path).unwrap()),
        );
        assert_eq!(calls.len(), 4);
        let mut tables: Tables<UnwinderAarch64<Bytes>> =
            Elf::read(&file).tables(&file, &mut (1 << 20)).unwrap();

        let frames = calls[1..].iter().flat_map(|it| [it | SIGNATURE, 0]);
        let bytes = &Vec::from_iter(frames.flat_map(u64::to_le_bytes));
        let stack = CopiedStack {
            start: STACK,
            bytes,
        };
        let mut registers = arm64::native(Registers {
            sp: STACK,
            ..Registers::default()
        });
        let mut at = FrameAddress::InstructionPointer(calls[0]);
        let walked = Vec::from_iter(
            std::iter::from_fn(|| {
                let caller = tables.step(at, &mut registers, &mut |it| stack.word(it).ok_or(()));
                at = FrameAddress::from_return_address(caller.ok()??)?;
                Some(at.address())
            })
            .take(10),
        );
        assert_eq!(walked, calls[1..], "{protection}");
    }
}

#[test]
fn damaged_tables_panic_nobody() {
    let file = fs::read(compiled("pac-ret+b-key").path().join("chain")).unwrap();
    let config = ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(25),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    };
    proptest!(config, |(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..8))| {
        let mut tables = section(&file, ".eh_frame").1.to_vec();
        for (at, byte) in damage {
            *at.get_mut(&mut tables) = byte;
        }
        let before = tables.clone();
        remove_marks(&mut tables);
        let mut changed = before.iter().zip(&tables).filter(|(old, new)| old != new);
        prop_assert!(changed.all(|it| matches!(it, (0x2c | 0x2d, 0) | (b'B', b'S'))), "{:?}", tables);
    });
}
