//! The memory limits that the selected processes are under.

use std::collections::BTreeMap;

use pagestall_model::Process;

use super::{Accounts, Measured, MemoryLimit, Summary};

/// One entry for each memory limit, with the bytes mapped under it, the tightest first. Cgroups
/// under one limit share it.
pub(super) fn of<'a>(
    accounts: &Accounts<'a>,
    processes: &[&Process],
) -> Vec<(MemoryLimit<'a>, Measured<'a, u64>)> {
    let mut by_limit = BTreeMap::new();
    for process in processes {
        let Some(memory_limit) = accounts.memory_limit(process) else {
            continue;
        };
        let (least, under) = by_limit
            .entry(&memory_limit.group.limited_by)
            .or_insert((memory_limit, Vec::new()));
        if memory_limit.group.cache_room_bytes < least.group.cache_room_bytes {
            *least = memory_limit;
        }
        under.push(*process);
    }
    let mut memory_limits = Vec::from_iter(
        (by_limit.into_values()).map(|(limit, under)| (limit, accounts.mapped_bytes(&under))),
    );
    memory_limits.sort_by_key(|(memory_limit, _)| memory_limit.group.cache_room_bytes);
    memory_limits
}

impl<'a> Summary<'a> {
    /// The limit to show where there is room for only one: the host's memory if the whole host was
    /// watched, and otherwise the tightest.
    pub fn main_memory_limit(&self) -> Option<&(MemoryLimit<'a>, Measured<'a, u64>)> {
        let mut all = self.memory_limits.iter();
        let host = all.find(|it| self.whole_host && it.0.group.limit_bytes.is_none());
        host.or(self.memory_limits.first())
    }
}
