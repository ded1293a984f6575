//! Turns the panics of other crates' decoders into errors.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });

/// `None` if `work` panics.
pub fn catching<T>(work: impl FnOnce() -> T) -> Option<T> {
    let before = IS_GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(before);
    outcome.ok()
}

/// A decoder that panics on a corrupt file gives an error, but the panic's message is still printed.
/// This wraps the program's panic hook so that it is not. Other panics are printed as before.
pub fn silence_decoder_panics() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !IS_GUARDED.get() {
            print(info);
        }
    }));
}
