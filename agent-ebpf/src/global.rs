//! Support for BPF global functions, which keep verification fast.
//!
//! The verifier checks an ordinary function again for every path that reaches it, which takes
//! seconds on older kernels. It checks a global function only once. In exchange, a global function
//! can take only numbers and nullable pointers, and must return a number.

use pagestall_ledger::classify::Sleep;
use pagestall_ledger::records::StackRecord;
use pagestall_ledger::thread::Thread;

use crate::maps::LANDMARKS;

/// Declares global functions. The optimiser cannot inline them or change their signatures. A body
/// returns an `Option`, so that it can use `?`, and `None` becomes zero.
macro_rules! global {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> u32 $body:block)+) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[inline(never)]
        pub extern "C" fn $name($($argument: $type),*) -> u32 {
            #[inline(always)]
            fn body($($argument: $type),*) -> Option<u32> $body
            let result = body($($argument),*).unwrap_or(0);
            pagestall_ledger::opaque(result.into()) as u32
        }
    )+};
}
pub(crate) use global;

/// Turns a global function's pointer argument into a reference. The verifier guarantees that such a
/// pointer is null or valid.
#[inline(always)]
pub fn checked<T>(pointer: *mut T) -> Option<&'static mut T> {
    crate::maps::value_mut((!pointer.is_null()).then_some(pointer))
}

global! {
    /// The [`pagestall_ledger::classify::frame`] bits of a kernel stack.
    fn landmarks(stack: *mut StackRecord) -> u32 {
        let (frames, landmarks) = (&checked(stack)?.kernel, LANDMARKS.get(0)?);
        let mut bits = 0;
        for address in frames {
            if *address == 0 {
                break;
            }
            bits |= landmarks.at(*address);
        }
        Some(bits)
    }

    /// The [`pagestall_ledger::cause::Cause`] plus one, or zero if the flags alone do not determine
    /// it.
    fn cause_by_flags(sleep: *mut Sleep) -> u32 {
        Some(checked(sleep)?.by_flags()? as u32 + 1)
    }

    fn cause_by_stack(sleep: *mut Sleep, frames: u32) -> u32 {
        Some(checked(sleep)?.by_stack(frames) as u32)
    }

    fn blame_waker(thread: *mut Thread, waker: *mut Thread, waited: u64) -> u32 {
        checked(thread)?.blame_waker(checked(waker)?, waited);
        None
    }
}
