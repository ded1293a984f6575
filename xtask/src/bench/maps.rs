//! What a process's BPF maps take in the kernel.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};

use super::clocks::{descriptors, field};

const TASK_STORAGE: u64 = 29;
/// Generous sizes for the kernel's bookkeeping: in front of a thread's value, and beside it.
const STORAGE_HEADER: u64 = 128;
const STORAGE_OWNER: u64 = 256;

pub fn maps_mib(pid: u32) -> Result<f64> {
    let load = fs::read_to_string("/proc/loadavg")?;
    let threads = load.split_once('/').and_then(|(_, rest)| field(rest, ""));
    let threads = threads.context("an unreadable /proc/loadavg")?;
    let mut maps = BTreeMap::new();
    for info in descriptors(pid)? {
        let fields = ["map_id:", "map_type:", "memlock:", "value_size:"];
        if let [Some(id), Some(kind), Some(size), Some(value)] = fields.map(|f| field(&info, f)) {
            maps.insert(id, (size, (kind == TASK_STORAGE).then_some(value)));
        }
    }
    // Older kernels leave out what hangs on each thread. Only the ledger, the largest, is on all.
    if let Some((size, Some(value))) = maps.values_mut().max_by_key(|(_, value)| *value)
        && *size < threads * *value / 2
    {
        *size += threads * ((*value + STORAGE_HEADER).next_power_of_two() + STORAGE_OWNER);
    }
    let bytes: u64 = maps.values().map(|(size, _)| size).sum();
    Ok(bytes as f64 / f64::from(1 << 20))
}
