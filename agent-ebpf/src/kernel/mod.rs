//! Every read of a kernel structure.
//!
//! No kernel header is compiled in. The agent finds each field's offset in the running kernel's BTF
//! and passes it in [`pagestall_ledger::config::Layout`], where `at!` looks it up. One object
//! therefore works on every supported kernel. The verifier sees the offsets as constants, so it
//! drops any code that is guarded by a test for an absent field.
//!
//! There are two ways to read. Hot paths use [`memory::load`] on pointers whose type the verifier
//! tracks, which takes one instruction. Other code uses [`memory::peek`] on plain addresses, which
//! takes a helper call before Linux 6.17.
//!
//! Nothing here takes a lock or writes to a kernel structure. A structure may change or be freed
//! while it is read, and a bad address reads as zero, so callers must tolerate stale values.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helper;
use pagestall_ledger::classify::call;
use pagestall_ledger::config::{ABSENT, CAST_STAND_IN};

/// The offset of a field in this kernel, or another value from the layout.
macro_rules! at {
    ($($field:tt)+) => {
        $crate::config::config!(layout.$($field)+)
    };
}

/// Whether the [`pagestall_ledger::config::Bit`] `$field` is set in the structure at `$base`.
macro_rules! bit {
    ($base:expr, $field:ident) => {{
        let mask = at!($field.mask);
        mask != 0 && u32::from(load::<u8>($base, at!($field.byte))) & mask != 0
    }};
}

mod bio;
mod cgroup;
mod file;
mod path;
mod storage;
mod task;
mod user_stack;

pub use bio::Bio;
pub use cgroup::Cgroup;
pub use file::{File, InodeAt};
pub use path::{climb, describe, guess_name, step};
pub use storage::{Folio, Inode};
pub use task::{Ancestor, Task};
pub use user_stack::read_piece;

type Pointer = *const u8;

#[inline(always)]
fn load<T: Copy>(base: Pointer, offset: u32) -> T {
    // SAFETY: the verifier checks the access against BTF, and a bad pointer reads as zero.
    unsafe { base.add(offset as usize).cast::<T>().read_volatile() }
}

#[inline(always)]
fn reads_directly() -> bool {
    at!(stack_registers) != ABSENT
}

/// Casts `address` to a pointer that can be loaded through. Use it only if [`reads_directly`].
#[inline(always)]
fn readable(address: u64) -> Pointer {
    // SAFETY: the agent makes this `bpf_rdonly_cast(address, 0)`, which returns its argument.
    let cast: extern "C" fn(u64, u32) -> Pointer =
        unsafe { core::mem::transmute(CAST_STAND_IN as usize) };
    cast(address, 0)
}

/// Reads a field at a plain address. The result is zero if the address cannot be read.
#[inline(always)]
fn peek<T: Copy>(base: u64, offset: u32) -> T {
    if reads_directly() {
        return load(readable(base), offset);
    }
    let mut value = core::mem::MaybeUninit::<T>::uninit();
    let address = base.wrapping_add(offset.into()) as *const c_void;
    // SAFETY: the helper fills `value`, with zeros on failure; `T` is an integer or an array of them.
    unsafe {
        helper::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, address);
        value.assume_init()
    }
}

/// Converts a pointer to a number, on which the verifier allows any arithmetic.
#[inline(always)]
pub fn address<T>(pointer: *const T) -> u64 {
    peek(&raw const pointer as u64, 0)
}

/// The offset that turns a per-CPU pointer into an address on this CPU.
///
/// Not every kernel has a symbol for its table of these offsets. So it is derived from a per-CPU
/// `map` of our own, as the address of this CPU's `first` value less the map's per-CPU pointer.
#[inline(always)]
pub fn per_cpu_offset<M, V>(map: &M, first: &V) -> u64 {
    address(first).wrapping_sub(peek(address(map), at!(array_first)))
}

#[inline(always)]
pub fn read_counter(address: u64) -> u64 {
    peek(address, 0)
}

#[inline(always)]
fn stack_bytes() -> u64 {
    pagestall_ledger::classify::stack_bytes(crate::config::config!(settings.page_shift))
}

/// Copies a large value in one call, where a loop would take hundreds of instructions.
#[inline(always)]
pub fn copy<T>(to: *mut T, from: *const T) {
    // SAFETY: the verifier checks `to`; the helper writes zeros if `from` is null.
    unsafe { helper::bpf_probe_read_kernel(to.cast(), size_of::<T>() as u32, from.cast()) };
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: no preconditions.
    unsafe { helper::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: no preconditions.
    unsafe { helper::bpf_get_prandom_u32() }
}

/// The arguments of a tracepoint or a function.
#[derive(Clone, Copy)]
pub struct Arguments(pub *mut c_void);

impl Arguments {
    #[inline(always)]
    pub fn number<const N: usize>(self) -> u64 {
        let value;
        // SAFETY: the verifier checks `N` against the prototype. Written out because it also insists
        // on a whole word at a fixed offset, which the optimiser would not keep.
        unsafe {
            core::arch::asm!("{} = *(u64 *)({} + {})", out(reg) value, in(reg) self.0, const N * 8, options(nostack));
        }
        value
    }

    #[inline(always)]
    pub fn pointer<const N: usize>(self) -> Pointer {
        self.number::<N>() as Pointer
    }

    /// Whether this event was caused by an interrupt, and not by the `current` task in system call
    /// `call`. A kernel thread counts as an interrupt.
    ///
    /// An interrupt runs on a stack of its own, except on x86 when it arrives in user code. Then it
    /// shows as an entry to the kernel that is not a system call.
    #[inline(always)]
    pub fn is_interrupt(self, current: Task, call: u8) -> bool {
        call == call::NONE && !current.is_exiting()
            || call == call::KERNEL
            || !self.on_stack_of(current.entry())
    }

    #[inline(always)]
    fn on_stack_of(self, current: task::Entry) -> bool {
        // The verifier takes the difference of two pointers as a number, provided that nothing is
        // done to either first.
        let mut depth = current.registers as u64;
        // SAFETY: a subtraction.
        unsafe { core::arch::asm!("{} -= {}", inout(reg) depth, in(reg) self.0, options(nostack)) };
        depth < stack_bytes()
    }
}
