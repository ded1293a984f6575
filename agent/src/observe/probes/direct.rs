//! Lets the hooks read kernel memory with plain loads instead of a helper call for each word. Linux
//! allows that from 6.17.
//!
//! It needs `bpf_rdonly_cast`, which the verifier turns into a move. aya cannot link calls to
//! kernel functions, so the object holds a placeholder that is patched here.

use pagestall_ledger::config::{CAST_STAND_IN, Layout};

use super::btf::Btf;
use super::sys;

pub struct Direct {
    cast: u64,
    /// How far into its stack a task keeps its registers, which BTF does not say.
    pub stack_registers: u32,
}

const fn instruction(code: u8, to: u8, from: u8, offset: u16, number: u32) -> u64 {
    code as u64 | ((from << 4 | to) as u64) << 8 | (offset as u64) << 16 | (number as u64) << 32
}

const CALL: u8 = 0x85;
/// In a call's source register field, this marks a call to a kernel function instead of a helper.
const KERNEL_FUNCTION: u8 = 2;

impl Direct {
    /// Runs a small test program that reads memory directly. Returns `None` if the kernel rejects
    /// it.
    pub fn try_out(btf: &Btf, layout: &Layout) -> Option<Self> {
        const COPY: u8 = 0xbf;
        const SET: u8 = 0xb7;
        const LOAD: u8 = 0x79;
        const SUBTRACT_32: u8 = 0x1c;
        const EXIT: u8 = 0x95;
        const GET_CURRENT_TASK_BTF: u32 = 158;
        const TASK_PT_REGS: u32 = 175;

        let id = btf.function_id("bpf_rdonly_cast")?;
        let cast = instruction(CALL, 0, KERNEL_FUNCTION, 0, id);
        // `task_pt_regs(current) - current->stack`
        let program = [
            instruction(CALL, 0, 0, 0, GET_CURRENT_TASK_BTF),
            instruction(COPY, 6, 0, 0, 0),
            instruction(COPY, 1, 0, 0, 0),
            instruction(SET, 2, 0, 0, 0),
            cast,
            instruction(LOAD, 7, 0, layout.task_stack.try_into().ok()?, 0),
            instruction(COPY, 1, 6, 0, 0),
            instruction(CALL, 0, 0, 0, TASK_PT_REGS),
            instruction(SUBTRACT_32, 0, 7, 0, 0),
            instruction(EXIT, 0, 0, 0, 0),
        ];
        let stack_registers = sys::run_once(&program)
            .inspect(|_| log::debug!("the hooks read memory directly"))
            .inspect_err(|error| log::debug!("the hooks read memory by calls: {error}"))
            .ok()?;
        Some(Self {
            cast,
            stack_registers,
        })
    }

    /// Replaces every placeholder in `object` with the real call. Instructions are aligned to eight
    /// bytes.
    pub fn link(&self, object: &mut [u8]) {
        let stand_in = instruction(CALL, 0, 0, 0, CAST_STAND_IN).to_le_bytes();
        for word in object.as_chunks_mut().0 {
            if *word == stand_in {
                *word = self.cast.to_le_bytes();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSection, SectionKind};

    use super::super::load::OBJECT;
    use super::*;

    #[test]
    fn linking_changes_every_stand_in_and_nothing_else() {
        let direct = Direct {
            cast: instruction(CALL, 0, KERNEL_FUNCTION, 0, 7),
            stack_registers: 0,
        };
        let mut linked = OBJECT.to_vec();
        direct.link(&mut linked);
        let [before, after] = [OBJECT, &linked].map(|it| object::File::parse(it).unwrap());
        let stand_ins = |code: &[u8]| {
            let words = code.windows(4);
            words
                .filter(|it| *it == CAST_STAND_IN.to_le_bytes())
                .count()
        };
        let mut found = 0;
        for (old, new) in before.sections().zip(after.sections()) {
            let (is_code, old, new) = (old.kind() == SectionKind::Text, old.data(), new.data());
            if is_code {
                found += stand_ins(old.unwrap());
                assert_eq!(stand_ins(new.unwrap()), 0);
            } else {
                assert!(old == new);
            }
        }
        assert!(found > 0);
    }
}
