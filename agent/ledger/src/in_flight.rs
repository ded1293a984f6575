//! The block requests in flight, keyed by the address of their first bio.
//!
//! This is an array of buckets and not a BPF hash map, whose locks and free lists would be most of
//! the overhead of timing a request.

use super::mix;
use super::tables::BlockKey;

pub const WAYS: usize = 8;
/// The most I/O cgroups that can have requests issued by kernel workers between two snapshots.
pub const DEFERRING_CGROUPS: u32 = 1024;
/// A request this old is taken to be lost: its completion was missed, or its device is gone.
const LIFE_NS: u64 = 120_000_000_000;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub key: BlockKey,
    /// Zero until it has been written.
    pub submitted_at: u64,
    /// Tells this bio from a later one at the same address.
    pub sector: u64,
    /// How many requests it stands for.
    pub weight: u64,
}

impl Request {
    #[inline(always)]
    pub fn is_lost(&self, now: u64) -> bool {
        self.submitted_at != 0 && self.submitted_at.wrapping_add(LIFE_NS) < now
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket {
    /// Zero marks a free entry. CPUs change these only by adding, which is atomic on every kernel.
    bios: [u64; WAYS],
    requests: [Request; WAYS],
}

#[inline(always)]
pub fn place(bio: u64, buckets: u32) -> u32 {
    (((mix(bio, 1) >> 32) * u64::from(buckets)) >> 32) as u32
}

impl Bucket {
    /// Stores a request, or returns false if the bucket is full. `add` must add atomically, and
    /// return the value that it reads afterwards.
    #[inline(always)]
    pub fn put(&mut self, bio: u64, request: Request, add: impl Fn(&mut u64, u64) -> u64) -> bool {
        // Remove any earlier bio at this address, whose completion was missed.
        self.take(bio, &add);
        for (word, entry) in self.bios.iter_mut().zip(&mut self.requests) {
            let held = *word;
            if held != 0 && !entry.is_lost(request.submitted_at) {
                continue;
            }
            let step = bio.wrapping_sub(held);
            if add(word, step) == bio {
                *entry = request;
                return true;
            }
            // Another CPU claimed this entry at the same time, so undo the claim.
            add(word, step.wrapping_neg());
        }
        false
    }

    #[inline(always)]
    pub fn take(&mut self, bio: u64, add: impl Fn(&mut u64, u64) -> u64) -> Option<Request> {
        for (word, entry) in self.bios.iter_mut().zip(&mut self.requests) {
            if *word == bio {
                let request = *entry;
                entry.submitted_at = 0;
                add(word, bio.wrapping_neg());
                return Some(request);
            }
        }
        None
    }

    pub fn in_flight(&self, now: u64) -> usize {
        let ways = self.bios.iter().zip(&self.requests);
        ways.filter(|(bio, it)| **bio != 0 && !it.is_lost(now))
            .count()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn add(word: &mut u64, amount: u64) -> u64 {
        *word = word.wrapping_add(amount);
        *word
    }

    fn bio(nth: u64) -> u64 {
        0xffff_8880_0000_0000 + 256 * nth
    }

    fn at(submitted_at: u64) -> Request {
        Request {
            submitted_at,
            ..Request::default()
        }
    }

    #[test]
    fn a_full_bucket_refuses_until_a_request_ends_or_is_lost() {
        let mut bucket = Bucket::default();
        assert!((1..=8).all(|nth| bucket.put(bio(nth), at(10 * nth), add)));
        assert!(!bucket.put(bio(9), at(90), add));
        assert_eq!(bucket.take(bio(9), add), None);
        assert_eq!(bucket.take(bio(5), add), Some(at(50)));
        assert_eq!(bucket.take(bio(5), add), None);
        assert!(bucket.put(bio(9), at(90), add));

        let later = LIFE_NS + 15;
        assert_eq!([90, later].map(|now| bucket.in_flight(now)), [8, 7]);
        assert!(bucket.put(bio(10), at(later), add) && !bucket.put(bio(11), at(later), add));
        let ended = [1, 2, 10].map(|nth| bucket.take(bio(nth), add));
        assert_eq!(ended, [None, Some(at(20)), Some(at(later))]);
    }

    #[test]
    fn a_bio_takes_the_place_of_an_earlier_one_at_its_address() {
        let mut bucket = Bucket::default();
        bucket.put(bio(1), at(10), add);
        bucket.put(bio(2), at(20), add);
        bucket.take(bio(1), add);
        bucket.put(bio(2), at(30), add);
        let ended = [2, 2].map(|nth| bucket.take(bio(nth), add));
        assert_eq!(ended, [Some(at(30)), None]);
    }

    #[test]
    fn the_later_of_two_cpus_leaves_the_room_to_the_other() {
        let (mut bucket, rival) = (Bucket::default(), Cell::new(bio(2)));
        let raced = |word: &mut u64, amount: u64| add(word, amount.wrapping_add(rival.take()));
        assert!(bucket.put(bio(1), at(10), raced));
        assert_eq!(bucket.bios[..3], [bio(2), bio(1), 0]);
        assert_eq!(bucket.take(bio(1), add), Some(at(10)));
    }

    #[test]
    fn an_eighth_of_the_room_holds_any_run_of_bios() {
        for stride in [128, 192, 256, 320, 4096] {
            let mut buckets = vec![Bucket::default(); 2048];
            for bio in (0..2048).map(|nth| bio(0) + nth * stride) {
                assert!(buckets[place(bio, 2048) as usize].put(bio, at(1), add));
            }
        }
    }
}
