//! Per-CPU batches of evicted pages.
//!
//! Reclaim moves to another file every few pages, so each CPU keeps many batches open. A batch is
//! flushed to the shared table when another needs its index, and all are flushed before a snapshot.

use super::mix;
use super::tables::EvictionKey;

pub const BATCHES: usize = 64;
/// A batch searches for a process that maps its file at each of the first 16 watched pages, and
/// then at every eighth.
const SEARCHES: (u64, u64) = (16, 8);

/// Identifies who evicts from which file, using only fields that are cheap to read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Reclaim {
    /// The inode's kernel address; zero in a closed batch.
    pub inode: u64,
    /// With `generation`, this identifies the file when an inode's address or number is reused.
    pub inode_number: u64,
    pub generation: u32,
    pub process_id: u32,
    /// Identifies the folio's memory cgroup.
    pub charged_to: u64,
}

impl Reclaim {
    /// The index of its batch. Files with consecutive inode numbers get different ones.
    #[inline(always)]
    pub fn index(&self) -> usize {
        let start = mix(self.charged_to, self.process_id.into());
        start.wrapping_add(self.inode_number) as usize % BATCHES
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct EvictionBatch {
    reclaim: Reclaim,
    pub pages: u64,
    watched: u64,
    /// The digest of the key's file.
    pub digest: u64,
    pub key: EvictionKey,
}

impl EvictionBatch {
    #[inline(always)]
    pub fn is_for(&self, reclaim: &Reclaim) -> bool {
        let own = &self.reclaim;
        own.inode == reclaim.inode
            && own.inode_number == reclaim.inode_number
            && own.generation == reclaim.generation
            && own.charged_to == reclaim.charged_to
            && own.process_id == reclaim.process_id
    }

    #[inline(always)]
    pub fn open(&mut self, reclaim: Reclaim, key: EvictionKey) {
        (self.reclaim, self.key, self.digest) = (reclaim, key, key.file.digest());
    }

    /// Counts a watched page. If a search for a mapping process is due, returns how many watched
    /// pages that search represents.
    #[inline(always)]
    pub fn search_weight(&mut self) -> Option<u64> {
        self.watched += 1;
        if self.watched <= SEARCHES.0 {
            return Some(1);
        }
        self.watched
            .is_multiple_of(SEARCHES.1)
            .then_some(SEARCHES.1)
    }

    /// Returns the pages that it held.
    #[inline(always)]
    pub fn close(&mut self) -> u64 {
        (self.reclaim.inode, self.watched) = (0, 0);
        core::mem::take(&mut self.pages)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const RECLAIM: Reclaim = Reclaim {
        inode: 8,
        inode_number: 9,
        generation: 3,
        process_id: 7,
        charged_to: 16,
    };

    #[test]
    fn a_batch_takes_nothing_of_another_process_file_or_cgroup_nor_once_it_is_closed() {
        let mut batch = EvictionBatch::default();
        batch.open(RECLAIM, EvictionKey::default());
        let changes: [fn(&mut Reclaim); 5] = [
            |it| it.inode += 8,
            |it| it.inode_number += 1,
            |it| it.generation += 1,
            |it| it.charged_to += 8,
            |it| it.process_id += 1,
        ];
        for change in changes {
            let mut other = RECLAIM;
            change(&mut other);
            assert!(!batch.is_for(&other), "{other:?}");
        }
        assert!(batch.is_for(&RECLAIM));
        batch.pages += 3;
        assert_eq!([batch.close(), batch.close()], [3, 0]);
        assert!(!batch.is_for(&RECLAIM));
    }

    #[test]
    fn searches_grow_rare_and_still_stand_for_every_watched_page() {
        let mut batch = EvictionBatch::default();
        let weights = Vec::from_iter((0..816).filter_map(|_| batch.search_weight()));
        assert_eq!((weights.len(), weights.iter().sum()), (116, 816));
        batch.close();
        assert_eq!(batch.search_weight(), Some(1));
    }

    #[test]
    fn consecutive_files_take_different_places() {
        let index = |inode_number| {
            Reclaim {
                inode_number,
                ..RECLAIM
            }
            .index()
        };
        let indices = BTreeSet::from_iter((1000..1000 + BATCHES as u64).map(index));
        assert_eq!(indices, BTreeSet::from_iter(0..BATCHES));
    }
}
