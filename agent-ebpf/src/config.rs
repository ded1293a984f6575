//! Access to the configuration, which the agent sets before the programs load.

use core::ptr;

use pagestall_ledger::config::{Config, target};
use pagestall_ledger::thread::Thread;

#[unsafe(no_mangle)]
// SAFETY: it holds only integers.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// One field of [`CONFIG`], as the agent set it.
macro_rules! config {
    ($($field:tt)+) => {
        $crate::config::reread(&$crate::config::CONFIG.$($field)+)
    };
}
pub(crate) use config;

/// A volatile read, so that the compiler cannot substitute a value that it believes it knows.
#[inline(always)]
pub fn reread<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { ptr::read_volatile(place) }
}

/// Whether files, preemptors and stacks are recorded for `thread`.
#[inline(always)]
pub fn is_target(thread: &Thread) -> bool {
    config!(settings.target) != target::NOBODY && thread.record.identity.target != 0
}
