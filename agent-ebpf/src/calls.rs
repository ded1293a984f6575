//! The per-thread state of the function probes.

use pagestall_ledger::records::{Probed, Timed};
use pagestall_ledger::{count, latency};

use crate::kernel;

/// Time in a function, summed over the attempts at one fault.
#[repr(C)]
pub struct Stopwatch {
    /// Zero outside the function.
    pub entered_at: u64,
    pub ns: u64,
}

impl Stopwatch {
    /// Adds the time since the function was entered. Returns false if the entry was not seen.
    #[inline(always)]
    pub fn stop(&mut self) -> bool {
        let entered_at = core::mem::take(&mut self.entered_at);
        if entered_at != 0 {
            self.ns += kernel::now().saturating_sub(entered_at).max(1);
        }
        entered_at != 0
    }

    /// Adds the time measured so far to `timed` as one call, and resets it.
    #[inline(always)]
    pub fn record_into(&mut self, timed: &mut Timed) {
        let ns = core::mem::take(&mut self.ns);
        if ns != 0 {
            timed.ns += ns;
            count(&mut timed.buckets, latency::bucket(ns));
        }
    }
}

/// This is kept apart from the ledger, so that it takes memory only when function probes are on.
#[repr(C)]
pub struct Calls {
    pub fault: Stopwatch,
    pub file_fault: Stopwatch,
    pub insert: Stopwatch,
    pub totals: Probed,
}
