//! The cache's key: the version of a file, and the ranges of a request.

use std::fs::Metadata;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustix::time::{ClockId, clock_gettime};

use crate::direct::Direct;
use crate::pool::Planner;
use crate::{Request, Result, Source};

const NANOS: i64 = 1_000_000_000;

/// Differs once any change to a file's contents has begun. The change time, unlike the modification
/// time, cannot be set back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    device: u64,
    inode: u64,
    size: u64,
    changed_ns: i64,
}

impl Version {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.size(),
            changed_ns: nanos(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// `None` if what is read from `source` now must not be cached.
    pub fn for_caching(source: &Source, planner: &Planner) -> Result<Option<Self>> {
        // Read the clock before the file's change time, so that a write between the two is noticed.
        let now = clock_gettime(ClockId::RealtimeCoarse);
        let metadata = source.file().metadata();
        let metadata = metadata.map_err(|cause| source.failed(0, cause))?;
        if !metadata.is_file() {
            let sentence = format!(
                "{:?} is a device, whose changes do not show: not cached",
                source.path()
            );
            planner.fallbacks.add(&sentence);
            return Ok(None);
        }
        // Data that goes through the page cache would be cached twice.
        let is_direct = planner.direct && matches!(source.direct(), Direct::Granted { .. });
        let (version, now_ns) = (Self::of(&metadata), nanos(now.tv_sec, now.tv_nsec));
        if !is_direct || !version.is_settled(now_ns) {
            return Ok(None);
        }
        if !planner.assume_no_overwrites
            && let Err(doubt) = source.rule_out_writes(version.changed_ns, now_ns)
        {
            if let Some(sentence) = doubt.sentence() {
                planner.fallbacks.add(sentence);
            }
            return Ok(None);
        }
        Ok(Some(version))
    }

    /// Whether the change time is in the past. Until the clock that stamps files has advanced,
    /// another write could leave the same time.
    fn is_settled(&self, now_ns: i64) -> bool {
        // Some file systems keep hundredths of a second, and some only even seconds.
        let grain = match self.changed_ns {
            ns if ns % NANOS == 0 => 2 * NANOS,
            ns if ns % (NANOS / 100) == 0 => NANOS / 100,
            _ => 100,
        };
        now_ns.saturating_sub(self.changed_ns) >= grain
    }
}

fn nanos(seconds: i64, nanos: i64) -> i64 {
    seconds.saturating_mul(NANOS).saturating_add(nanos)
}

#[derive(Clone, PartialEq, Eq)]
pub struct Key {
    version: Version,
    ranges: List<Range<u64>>,
}

impl Key {
    pub fn new(version: Version, request: &Request) -> Self {
        Self {
            version,
            ranges: List::new(request.ranges()),
        }
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.version.inode, self.version.changed_ns).hash(hasher);
        self.ranges.iter().for_each(|range| range.hash(hasher));
    }
}

/// A list that stores a single item inline, which saves a CPU cache miss on a small hit.
#[derive(Clone, PartialEq, Eq)]
pub enum List<T> {
    One(T),
    Many(Arc<[T]>),
}

impl<T> List<T> {
    pub fn new(mut items: impl Iterator<Item = T>) -> Self {
        match (items.next(), items.next()) {
            (Some(only), None) => Self::One(only),
            (first, second) => Self::Many(first.into_iter().chain(second).chain(items).collect()),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        match self {
            Self::One(only) => std::slice::from_ref(only).iter(),
            Self::Many(all) => all.iter(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_cached_only_once_a_write_would_give_it_another_time() {
        let is_settled = |changed_ns, later| {
            let version = Version {
                device: 1,
                inode: 1,
                size: 1,
                changed_ns,
            };
            version.is_settled(changed_ns + later)
        };
        let (fine, whole) = (7 * NANOS + 123, 8 * NANOS);
        assert!(!is_settled(fine, 0) && !is_settled(fine, -NANOS) && is_settled(fine, 1_000_000));
        assert!(!is_settled(whole, NANOS) && is_settled(whole, 2 * NANOS));
    }
}
