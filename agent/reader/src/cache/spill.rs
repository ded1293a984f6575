//! Fresh memory for the misses of one large call that fit neither in the cache nor in the window.
//! They are packed together into huge pages. Separate allocations would take a page fault for every
//! 4 KiB, which costs more than the read.

use std::sync::{Arc, Mutex};

use crate::arena::{Arena, HUGE_PAGE, Lease, Owner};
use crate::{Result, lock};

/// A smaller call could leave too much of a huge page unused.
const LEAST: u64 = 4 * HUGE_PAGE as u64;
const BLOCK: usize = 16 * HUGE_PAGE;

/// One call's blocks, of which the last is being filled. Once the call has ended, they shrink as its
/// answers are dropped.
#[derive(Clone, Default)]
pub struct Spill(Option<Arc<Mutex<Vec<Owner>>>>);

impl Spill {
    pub fn for_call_of(bytes: u64) -> Self {
        Self((bytes >= LEAST).then(Arc::default))
    }

    pub fn lease(&self, len: usize) -> Result<Lease> {
        let Some(blocks) = self.0.as_ref().filter(|_| len < HUGE_PAGE) else {
            return Arena::single(len, len >= HUGE_PAGE);
        };
        let mut blocks = lock(blocks);
        if let Some(lease) = blocks.last().and_then(|it| it.lease(len)) {
            return Ok(lease);
        }
        let new = Owner(Arena::new(BLOCK, true)?);
        let lease = new.lease(len).expect("it is under a huge page");
        blocks.push(new);
        Ok(lease)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_call_fills_one_block_after_another_and_keeps_none() {
        let (spill, len) = (Spill::for_call_of(LEAST), BLOCK / 32);
        let leases = Vec::from_iter((0..33).map(|_| spill.lease(len).unwrap()));
        let block = Arc::downgrade(lock(spill.0.as_ref().unwrap()).last().unwrap());
        let in_last = leases
            .iter()
            .filter(|it| it.is_from(&block.upgrade().unwrap()));
        assert_eq!(in_last.count(), 1);
        assert_eq!(
            leases[31].as_ptr(),
            leases[0].as_ptr().wrapping_add(31 * len)
        );
        drop((leases, spill));
        assert!(block.upgrade().is_none());
        assert!(Spill::for_call_of(LEAST - 1).0.is_none());
    }
}
