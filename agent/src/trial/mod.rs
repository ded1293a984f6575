//! The commands that run the readers of `pagestall-reader` on files.
//!
//! [`scan`] is the workload: it reads files with one reader, checksums the bytes and sums the
//! columns. `pagestall read` runs it once, in its own process. [`ab`] runs the same scan with
//! several readers in worker processes, and compares them. Because every reader feeds the same
//! code, a difference in speed comes from how they read.

pub mod ab;
pub mod scan;

use crate::observe::host::Root;
use crate::observe::host::cgroup::Hierarchy;

/// The memory that this process's limit, or else the host, leaves for any kind of cache.
pub fn room_for_cache() -> u64 {
    let root = Root::default();
    let host = root.meminfo();
    let own = Hierarchy::of(&root, "memory")
        .and_then(|hierarchy| hierarchy.memory(&hierarchy.own_directory(&root)?, host));
    own.map_or(host.cache_room, |group| group.cache_room_bytes)
}
