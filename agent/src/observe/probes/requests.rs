//! Measures how full the table of in-flight block requests is. The hooks remove old entries
//! themselves.

use anyhow::Result;
use aya::maps::{Array, MapData};
use pagestall_ledger::in_flight::{Bucket, WAYS};
use pagestall_model::Table;

/// Requests spread evenly over the buckets, so a larger table is estimated from this many.
const MAX_COUNTED: u32 = 2048;
/// How often to count. Reading each bucket takes a system call.
const COUNT_EVERY_NS: u64 = 15_000_000_000;

pub struct Requests {
    buckets: Array<MapData, Bucket>,
    entries: u64,
    counted_at: u64,
}

impl Requests {
    pub fn new(buckets: Array<MapData, Bucket>) -> Self {
        Self {
            buckets,
            entries: 0,
            counted_at: 0,
        }
    }

    pub fn count(&mut self, now: u64) -> Result<()> {
        if now < self.counted_at + COUNT_EVERY_NS {
            return Ok(());
        }
        let (counted, mut entries) = (self.buckets.len().min(MAX_COUNTED), 0);
        for place in 0..counted {
            entries += self.buckets.get(&place, 0)?.in_flight(now) as u64;
        }
        self.entries = entries * u64::from(self.buckets.len()) / u64::from(counted);
        self.counted_at = now;
        Ok(())
    }

    pub fn status(&self) -> Table {
        Table {
            name: "block_requests",
            entries: self.entries,
            capacity: u64::from(self.buckets.len()) * WAYS as u64,
        }
    }
}
