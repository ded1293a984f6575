//! The sampled pages that were evicted under one limit and have not been reread, in order of
//! eviction.
//!
//! A page's depth in this list is its reuse distance: a cache larger by that many pages would have
//! kept it. The kernel's refault distance counts evictions instead, which overestimates, because it
//! counts a page each time that it leaves.

use foldhash::{HashMap, HashMapExt};

#[derive(Default)]
pub struct Absent {
    /// Each page's index in `order`.
    places: HashMap<u64, u32>,
    /// The pages, oldest first, with zero in place of one that has been reread.
    order: Vec<u64>,
    /// A Fenwick tree that counts the pages in `order`.
    sums: Vec<u32>,
    /// How many times the sampling rate has been halved.
    halvings: u32,
}

fn lowest_bit(number: usize) -> usize {
    1 << number.trailing_zeros()
}

impl Absent {
    /// Whether `page` is in the sample. A page is identified by a hash whose lowest bit is set.
    pub fn samples(&self, page: u64) -> bool {
        (page >> 1).trailing_zeros() >= self.halvings
    }

    /// How many offered pages each sampled page stands for.
    pub fn weight(&self) -> u64 {
        1 << self.halvings
    }

    pub fn push(&mut self, page: u64) {
        self.remove(page);
        let at = self.order.len();
        let covered = self.before(at) - self.before(at + 1 - lowest_bit(at + 1));
        self.places.insert(page, at as u32);
        self.order.push(page);
        self.sums.push(covered + 1);
    }

    /// Removes a page and returns its depth: the weighted count of itself and the pages evicted
    /// after it.
    pub fn remove(&mut self, page: u64) -> Option<u64> {
        let at = self.places.remove(&page)? as usize;
        let depth = self.places.len() as u64 + 1 - u64::from(self.before(at));
        self.order[at] = 0;
        let mut node = at + 1;
        while node <= self.sums.len() {
            self.sums[node - 1] -= 1;
            node += lowest_bit(node);
        }
        Some(depth * self.weight())
    }

    /// The number of pages in `order[..end]`.
    fn before(&self, mut end: usize) -> u32 {
        let mut count = 0;
        while end > 0 {
            count += self.sums[end - 1];
            end -= lowest_bit(end);
        }
        count
    }

    /// Limits the list to `most` pages, first by forgetting those deeper than `horizon` and then by
    /// halving the sampling rate.
    pub fn tidy(&mut self, most: usize, horizon: u64) {
        let count = self.places.len();
        if count <= most && self.order.len() < 1024 + 2 * count {
            return;
        }
        let mut pages = std::mem::take(&mut self.order);
        pages.retain(|page| *page != 0);
        pages.drain(
            ..pages
                .len()
                .saturating_sub((horizon / self.weight()) as usize),
        );
        // Shrink well below the limit, so that this is rarely needed.
        while count > most && pages.len() > most * 3 / 4 && self.halvings < 30 {
            self.halvings += 1;
            pages.retain(|page| self.samples(*page));
        }
        self.places = HashMap::with_capacity(pages.len());
        self.sums.clear();
        pages.into_iter().for_each(|page| self.push(page));
    }
}

#[cfg(test)]
mod tests {
    use pagestall_ledger::mix;

    use super::*;

    fn page(number: u64) -> u64 {
        mix(number, 7) | 1
    }

    #[test]
    fn depths_are_those_of_a_plain_list() {
        let (mut absent, mut list) = (Absent::default(), Vec::new());
        for step in 0..20_000 {
            let page = page(mix(step, 1) % 300);
            let found = list.iter().position(|it| *it == page);
            let depth = found.map(|at| (list.len() - at) as u64);
            list.retain(|it| *it != page);
            if mix(step, 2).is_multiple_of(2) {
                absent.push(page);
                list.push(page);
            } else {
                assert_eq!(absent.remove(page), depth);
            }
            absent.tidy(1000, u64::MAX);
        }
        assert!(absent.order.len() < 2000 && absent.weight() == 1);
    }

    fn stream(most: usize, horizon: u64) -> Absent {
        let mut absent = Absent::default();
        for page in (0..200_000).map(page) {
            if absent.samples(page) {
                absent.push(page);
                absent.tidy(most, horizon);
            }
        }
        assert!(absent.places.len() <= most);
        absent
    }

    #[test]
    fn a_long_list_is_sampled_and_keeps_its_depths() {
        let mut absent = stream(8192, u64::MAX);
        let first = (50_000..).find(|it| absent.samples(page(*it))).unwrap();
        let depth = absent.remove(page(first)).unwrap() as f64;
        assert!((depth / 150_000.0 - 1.0).abs() < 0.05, "{depth}");
    }

    #[test]
    fn an_endless_stream_does_not_thin_the_sample_for_ever() {
        let mut absent = stream(8192, 5000);
        assert_eq!(absent.remove(page(195_000)), Some(5000));
        assert_eq!(absent.remove(page(0)), None);
    }
}
