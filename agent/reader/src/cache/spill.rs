//! Fresh memory for the misses of one large call that fit neither in the cache nor in the window.
//! They are packed together into huge pages. Separate allocations would take a page fault for every
//! 4 KiB, which costs more than the read.

use std::sync::{Arc, Mutex, Weak};

use crate::arena::{Arena, HUGE_PAGE, Lease};
use crate::{Result, lock};

/// A smaller call could leave too much of a huge page unused.
const LEAST: u64 = 4 * HUGE_PAGE as u64;
/// The size of a block, and so the most memory that one retained answer can keep alive.
const BLOCK: usize = 16 * HUGE_PAGE;

/// The block that is being filled.
#[derive(Clone, Default)]
pub struct Spill(Option<Arc<Mutex<Weak<Arena>>>>);

impl Spill {
    pub fn for_call_of(bytes: u64) -> Self {
        Self((bytes >= LEAST).then(Arc::default))
    }

    pub fn lease(&self, len: usize) -> Result<Lease> {
        let Some(block) = self.0.as_ref().filter(|_| len < HUGE_PAGE) else {
            return Arena::single(len, len >= HUGE_PAGE);
        };
        let mut block = lock(block);
        if let Some(lease) = block.upgrade().and_then(|it| it.lease(len)) {
            return Ok(lease);
        }
        let new = Arena::new(BLOCK, true)?;
        *block = Arc::downgrade(&new);
        Ok(new.lease(len).expect("it is under a huge page"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_call_fills_one_block_after_another_and_keeps_none() {
        let (spill, len) = (Spill::for_call_of(LEAST), BLOCK / 32);
        let leases = Vec::from_iter((0..33).map(|_| spill.lease(len).unwrap()));
        let block = || lock(spill.0.as_ref().unwrap()).upgrade();
        let in_last = leases.iter().filter(|it| it.is_from(&block().unwrap()));
        assert_eq!(in_last.count(), 1);
        assert_eq!(
            leases[31].as_ptr(),
            leases[0].as_ptr().wrapping_add(31 * len)
        );
        drop(leases);
        assert!(block().is_none());
        assert!(Spill::for_call_of(LEAST - 1).0.is_none());
    }
}
