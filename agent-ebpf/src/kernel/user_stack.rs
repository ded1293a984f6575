//! Locates and copies a task's user-space stack.

use aya_ebpf::helpers::generated as helper;
use pagestall_ledger::config::ABSENT;
use pagestall_ledger::records::{MAX_STACK_BYTES, Registers, STACK_PIECE, StackRecord};

use super::memory::{copy, load, peek};
use super::task::{RWSEM_HAS_WAITERS, Task};

const RWSEM_WRITER_LOCKED: u64 = 0x1;
/// The low bits of a lock's owner are flags, which its waiters change too.
const RWSEM_OWNER_FLAGS: u32 = 0x7;

impl Task {
    /// Fills in the registers and the top of the task's user stack. The registers are zero if it
    /// has no user stack. For a 32-bit program, only the instruction pointer is set.
    #[inline(always)]
    pub fn describe_stack(self, stack: &mut StackRecord) {
        let (entry, mm) = (self.entry(), self.address_space());
        let name = self.address() + u64::from(at!(task_comm));
        copy(&raw mut stack.thread_name, name as *const _);
        (stack.image, stack.registers, stack.top) = (self.image(), Registers::default(), 0);
        (stack.task, stack.registers_at) = (self.address(), entry.registers as u64);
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

/// The address of a task, which may have exited since.
#[derive(Clone, Copy)]
pub struct TaskAt(pub u64);

impl TaskAt {
    /// Whether it is off the CPU, and entered the kernel at `ip` and `sp`.
    #[inline(always)]
    pub fn rests_at(self, registers: u64, ip: u64, sp: u64) -> bool {
        peek::<u8>(self.0, at!(task_on_cpu)) == 0
            && peek::<u64>(registers, at!(regs_ip)) == ip
            && peek::<u64>(registers, at!(regs_sp)) == sp
    }

    /// Zero if a reader would get its `mmap_lock` at once. Otherwise an even number that changes
    /// when the lock changes hands.
    #[inline(always)]
    pub fn mmap_lock_holder(self) -> u32 {
        let mm: u64 = peek(self.0, at!(task_mm));
        let blocks_readers = RWSEM_WRITER_LOCKED | RWSEM_HAS_WAITERS;
        if at!(mm_lock_owner) == ABSENT || peek::<u64>(mm, at!(mm_lock_count)) & blocks_readers == 0
        {
            return 0;
        }
        peek::<u32>(mm, at!(mm_lock_owner)) & !RWSEM_OWNER_FLAGS | 2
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
