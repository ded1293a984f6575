//! The primitives for reading kernel memory.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helper;
use pagestall_ledger::config::{ABSENT, CAST_STAND_IN};

pub type Pointer = *const u8;

#[inline(always)]
pub fn load<T: Copy>(base: Pointer, offset: u32) -> T {
    // SAFETY: the verifier checks the access against BTF, and a bad pointer reads as zero.
    unsafe { base.add(offset as usize).cast::<T>().read_volatile() }
}

#[inline(always)]
pub fn reads_directly() -> bool {
    at!(stack_registers) != ABSENT
}

/// Casts `address` to a pointer that can be loaded through. Use it only if [`reads_directly`].
#[inline(always)]
pub fn readable(address: u64) -> Pointer {
    // SAFETY: the agent makes this `bpf_rdonly_cast(address, 0)`, which returns its argument.
    let cast: extern "C" fn(u64, u32) -> Pointer =
        unsafe { core::mem::transmute(CAST_STAND_IN as usize) };
    cast(address, 0)
}

/// Reads a field at a plain address. The result is zero if the address cannot be read.
#[inline(always)]
pub fn peek<T: Copy>(base: u64, offset: u32) -> T {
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
pub fn stack_bytes() -> u64 {
    pagestall_ledger::classify::stack_bytes(crate::config::config!(settings.page_shift))
}

/// Copies a large value in one call, where a loop would take hundreds of instructions.
#[inline(always)]
pub fn copy<T>(to: *mut T, from: *const T) {
    // SAFETY: the verifier checks `to`; the helper writes zeros if `from` is null.
    unsafe { helper::bpf_probe_read_kernel(to.cast(), size_of::<T>() as u32, from.cast()) };
}
