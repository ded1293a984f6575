//! A task's stack in user space.

use pagestall_ledger::config::ABSENT;
use pagestall_ledger::records::{MOST_STACK_BYTES, Registers, STACK_PIECE, StackRecord};

use super::{Task, copy, helper, load, peek};

impl Task {
    /// Says where the stack is. Its registers are zero if it has none, and all but the instruction
    /// pointer in a 32-bit program.
    #[inline(always)]
    pub fn describe_stack(self, stack: &mut StackRecord) {
        let (entry, mm) = (self.entry(), self.address_space());
        let name = self.address() + u64::from(at!(task_comm));
        copy(&raw mut stack.thread_name, name as *const _);
        (stack.image, stack.registers, stack.top) = (self.image(), Registers::default(), 0);
        if mm == 0 || !entry.is_from_user() {
            return;
        }
        let (ip, sp) = entry.place();
        stack.registers.ip = ip;
        if bit!(self.0, task_compat) {
            return;
        }
        stack.registers.sp = sp;
        stack.registers.fp = peek(entry.registers as u64, at!(regs_fp));
        if at!(regs_lr) != ABSENT {
            stack.registers.lr = peek(entry.registers as u64, at!(regs_lr));
        }
        // Above the first lie the arguments and the environment; above the other, anything.
        let tops: [u64; 2] = [peek(mm, at!(mm_start_stack)), self.peek(at!(task_tls))];
        for top in tops {
            if top.wrapping_sub(sp) <= MOST_STACK_BYTES {
                stack.top = top;
            }
        }
    }
}

/// Copies from the current task. What is not in memory reads as zeros, and gives false.
///
/// # Safety
///
/// `to` must have room for `length` bytes, or a piece if that is less.
#[inline(always)]
pub unsafe fn read_piece(to: *mut u8, from: u64, length: u64) -> bool {
    let length = pagestall_ledger::opaque(length).min(STACK_PIECE);
    // SAFETY: up to the caller, whom the verifier checks.
    unsafe { helper::bpf_probe_read_user(to.cast(), length as u32, from as *const _) == 0 }
}
