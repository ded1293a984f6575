//! The readers at work: one by itself for `read`, and several side by side for `ab`.

pub mod ab;
pub mod scan;

use crate::observe::host::Root;
use crate::observe::host::cgroup::Hierarchy;

/// What this process's memory limit, or else the host, leaves for any kind of cache.
pub fn room_for_cache() -> u64 {
    let root = Root::default();
    let host = root.meminfo();
    let own = Hierarchy::of(&root, "memory")
        .and_then(|hierarchy| hierarchy.memory(&hierarchy.own_directory(&root)?, host));
    own.map_or(host.cache_room, |group| group.cache_room_bytes)
}
