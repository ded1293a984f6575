//! The identity of a process.

use pagestall_ledger::mix;

/// Tells processes apart even when a pid is reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId(pub u64);

impl ProcessId {
    /// An id for an entry that stands for several processes. It is the same in every release.
    pub(super) fn of_parts<const N: usize>(parts: [&[u8]; N]) -> Self {
        let add = |sum, part: &[u8]| {
            let start = mix(sum, part.len() as u64);
            part.iter()
                .fold(start, |sum, byte| mix(sum, (*byte).into()))
        };
        Self(parts.into_iter().fold(N as u64, add))
    }
}
