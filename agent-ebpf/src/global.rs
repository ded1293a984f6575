//! Long computations, as global functions.
//!
//! The verifier follows an ordinary function anew for every path that reaches it, which takes older
//! kernels seconds. A global one it checks once. In exchange, it takes only numbers and pointers
//! that may be null, and must return a number.

use pagestall_ledger::classify::Sleep;
use pagestall_ledger::records::StackRecord;
use pagestall_ledger::thread::Thread;

use crate::maps::LANDMARKS;

/// Keeps a call, its arguments and its result as they are written, whatever the optimiser can see
/// of both sides.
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

/// The verifier knows such a pointer to be null or valid.
#[inline(always)]
pub fn checked<T>(pointer: *mut T) -> Option<&'static mut T> {
    crate::maps::own((!pointer.is_null()).then_some(pointer))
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

    /// One more than the [`pagestall_ledger::cause::Cause`] that flags alone give; zero if they give none.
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
