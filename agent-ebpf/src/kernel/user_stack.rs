//! Locates and copies a task's user-space stack.

use aya_ebpf::helpers::generated as helper;
use pagestall_ledger::config::ABSENT;
use pagestall_ledger::records::{MAX_STACK_BYTES, Registers, STACK_PIECE, StackRecord};

use super::memory::{copy, load, peek};
use super::task::Task;

impl Task {
    /// Fills in the registers and the top of the task's user stack. The registers are zero if it
    /// has no user stack. For a 32-bit program, only the instruction pointer is set.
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
        // The main thread's stack ends at `start_stack`, and another thread's at its thread-local
        // storage. What lies above, such as the arguments and environment, must not be copied.
        let tops: [u64; 2] = [peek(mm, at!(mm_start_stack)), self.peek(at!(task_tls))];
        for top in tops {
            if top.wrapping_sub(sp) <= MAX_STACK_BYTES {
                stack.top = top;
            }
        }
    }
}

/// Copies user memory from the current task. If it is not resident, writes zeros and returns false.
///
/// # Safety
///
/// `to` must be valid for `length` bytes, or for [`STACK_PIECE`] bytes if that is less.
#[inline(always)]
pub unsafe fn read_piece(to: *mut u8, from: u64, length: u64) -> bool {
    let length = pagestall_ledger::opaque(length).min(STACK_PIECE);
    // SAFETY: up to the caller, whom the verifier checks.
    unsafe { helper::bpf_probe_read_user(to.cast(), length as u32, from as *const _) == 0 }
}
