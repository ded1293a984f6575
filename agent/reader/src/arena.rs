//! Page-aligned memory, leased out in runs of whole pages.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use memmap2::{MmapMut, MmapRaw};

use super::{Error, Result, lock};

/// The unit and alignment of leases.
pub const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;

pub struct Arena {
    /// Other arenas may have other spans of it.
    memory: Arc<MmapRaw>,
    span: Range<usize>,
    /// Runs of `span`: sorted, and never adjacent.
    free: Mutex<Vec<Range<usize>>>,
}

impl Arena {
    /// `count` arenas of `len` bytes side by side, not faulted in yet. With `huge` they lie on huge
    /// pages where the kernel offers them, which even small ones can by sharing.
    pub fn several(count: usize, len: usize, huge: bool) -> Result<Vec<Arc<Self>>> {
        let len = len.max(1).next_multiple_of(PAGE);
        let (total, align) = (
            len.saturating_mul(count),
            if huge { HUGE_PAGE } else { PAGE },
        );
        let memory = MmapMut::map_anon(total.saturating_add(align - PAGE));
        let memory = Arc::new(MmapRaw::from(
            memory.map_err(Error::system("allocate read buffers"))?,
        ));
        let first = memory.as_ptr().addr().wrapping_neg() % align;
        if huge {
            // Only an offer: reads work the same on small pages.
            let _ = memory.advise_range(memmap2::Advice::HugePage, first, total);
        }
        let arena = |start: usize| Self {
            memory: memory.clone(),
            span: start..start + len,
            free: Mutex::new(Vec::from_iter(Some(start..start + len))),
        };
        Ok((first..first + total)
            .step_by(len)
            .map(arena)
            .map(Arc::new)
            .collect())
    }

    pub fn new(len: usize, huge: bool) -> Result<Arc<Self>> {
        Ok(Self::several(1, len, huge)?.remove(0))
    }

    /// Fresh memory that is unmapped again with its lease.
    pub fn single(len: usize) -> Result<Lease> {
        let arena = Self::new(len, false)?;
        let run = lock(&arena.free).remove(0);
        Ok(Lease { arena, run })
    }

    /// Takes the page faults of all free memory now rather than during reads.
    pub fn prefault(&self) {
        for at in lock(&self.free)
            .iter()
            .flat_map(|run| run.clone().step_by(PAGE))
        {
            // SAFETY: inside the mapping, and in no lease for as long as the lock is held.
            unsafe { self.memory.as_mut_ptr().add(at).write_volatile(0) };
        }
    }

    pub fn len(&self) -> usize {
        self.span.len()
    }

    pub fn iovec(&self) -> libc::iovec {
        libc::iovec {
            iov_base: self
                .memory
                .as_mut_ptr()
                .wrapping_add(self.span.start)
                .cast(),
            iov_len: self.len(),
        }
    }

    /// Takes the lowest run that fits, which keeps reusing what the CPU has cached.
    pub fn lease(self: &Arc<Self>, len: usize) -> Option<Lease> {
        let len = len.max(1).next_multiple_of(PAGE);
        let mut free = lock(&self.free);
        let index = free.iter().position(|run| run.len() >= len)?;
        let start = free[index].start;
        free[index].start += len;
        if free[index].is_empty() {
            free.remove(index);
        }
        Some(Lease {
            arena: self.clone(),
            run: start..start + len,
        })
    }

    fn release(&self, mut run: Range<usize>) {
        let mut free = lock(&self.free);
        let index = free.partition_point(|other| other.start < run.start);
        if free.get(index).is_some_and(|next| next.start == run.end) {
            run.end = free.remove(index).end;
        }
        match free[..index].last_mut() {
            Some(previous) if previous.end == run.start => previous.end = run.end,
            _ => free.insert(index, run),
        }
    }
}

/// Sole use of a run of an arena's memory, which it keeps mapped.
pub struct Lease {
    arena: Arc<Arena>,
    run: Range<usize>,
}

impl Lease {
    pub fn is_from(&self, arena: &Arc<Arena>) -> bool {
        Arc::ptr_eq(&self.arena, arena)
    }

    /// For the kernel to write through: makes no reference to the bytes.
    pub fn as_ptr(&self) -> *mut u8 {
        self.arena.memory.as_mut_ptr().wrapping_add(self.run.start)
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the run is mapped, initialised (anonymous memory starts zeroed) and in no other
        // lease. The ring does not give up a lease while the kernel writes to it.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.run.len()) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `&mut self` excludes other references.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.run.len()) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.arena.release(self.run.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_runs_join_up_in_any_order() {
        for order in [[0, 1, 2], [2, 1, 0], [0, 2, 1], [1, 0, 2]] {
            let arena = Arena::new(3 * PAGE, true).unwrap();
            let mut leases = [1, PAGE, 7].map(|len| arena.lease(len));
            assert!(arena.lease(1).is_none());
            for index in order {
                assert!(arena.lease(3 * PAGE).is_none());
                assert!(leases[index].take().is_some());
            }
            assert!(arena.lease(3 * PAGE).is_some());
        }
    }
}
