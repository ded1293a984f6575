//! Charges block requests and their latency to processes, and measures how full the table of
//! in-flight requests is. The hooks remove old entries from that table themselves.

use std::collections::HashMap;

use anyhow::Result;
use aya::maps::{Array, MapData};
use pagestall_ledger::in_flight::{Bucket, DEFERRING_CGROUPS, WAYS};
use pagestall_ledger::latency::BUCKETS;
use pagestall_ledger::tables::{BlockKey, BlockTotals};
use pagestall_model::{
    Cause, Direction, Figure, Histogram, Process, ProcessId, Table, Usage, Window,
};

use super::cgroups::Cgroups;
use super::load::Sizes;
use super::programs::Programs;
use super::tables::Counters;

/// Requests spread evenly over the buckets, so a larger table is estimated from this many.
const MAX_COUNTED: u32 = 2048;
/// How often to count. Reading each bucket takes a system call.
const COUNT_EVERY_NS: u64 = 15_000_000_000;

pub struct Requests {
    latency: Counters<BlockKey, { BUCKETS + 1 }>,
    /// The requests that kernel workers issued for each I/O cgroup.
    deferred: Counters<u64, { Direction::COUNT }>,
    buckets: Array<MapData, Bucket>,
    entries: u64,
    counted_at: u64,
}

impl Requests {
    pub fn new(programs: &mut Programs, sizes: Sizes) -> Result<Self> {
        Ok(Self {
            latency: Counters::new(
                "block_latency",
                programs.take_map("BLOCK")?,
                sizes.processes,
            )?,
            deferred: Counters::new(
                "deferred",
                programs.take_map("DEFERRED")?,
                DEFERRING_CGROUPS,
            )?,
            buckets: programs.take_map("REQUESTS")?.try_into()?,
            entries: 0,
            counted_at: 0,
        })
    }

    pub fn fill(&mut self, window: &mut Window, cgroups: &Cgroups) -> Result<()> {
        let mut known = HashMap::new();
        let mut submitters = |window: &mut Window, cgroup, direction: Direction| {
            let find = || Submitters::among(window, cgroups.io_members(cgroup), direction);
            let found = known
                .entry((cgroup, direction as usize))
                .or_insert_with(find)
                .clone();
            if found.0.len() > 1 {
                window.sources.inferred.insert(Figure::BlockLatency);
            }
            found
        };
        let reading = self.deferred.read()?;
        for (cgroup, counts) in self.deferred.growth(reading) {
            for (direction, count) in Direction::ALL.into_iter().zip(counts).filter(|it| it.1 > 0) {
                submitters(window, cgroup, direction).divide(
                    window,
                    [count],
                    |process, [share]| {
                        process.usage.block_requests[direction] += share;
                    },
                );
            }
        }
        let reading = self.latency.read()?;
        for (key, totals) in self.latency.growth(reading) {
            let add = |process: &mut Process, [counts @ .., sum_ns]: BlockTotals| {
                let counts = counts.into();
                process.usage.block_latency += &Histogram { counts, sum_ns }.into();
                *process.disk_ns.entry(key.disk).or_default() += sum_ns;
            };
            if let Some(direction) = key.deferred.checked_sub(1).and_then(Direction::from_index) {
                submitters(window, key.process, direction).divide(window, totals, add);
            } else if let Some(process) = window.processes.get_mut(&ProcessId(key.process)) {
                add(process, totals);
            }
        }
        Ok(())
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

    pub fn tables(&self) -> [Table; 2] {
        let in_flight = Table {
            name: "block_requests",
            entries: self.entries,
            capacity: u64::from(self.buckets.len()) * WAYS as u64,
        };
        [self.latency.table.status(), in_flight]
    }
}

/// The processes that a cgroup's deferred requests came from, each with its weight.
#[derive(Clone)]
struct Submitters(Vec<(ProcessId, u64)>);

impl Submitters {
    /// Takes the members that submitted bytes in `direction`. If none did, the requests are from an
    /// earlier window, and it takes those that still wait, or else all. A thread waits about once for
    /// each request, whatever its size, so the weight is the number of waits.
    fn among(
        window: &Window,
        members: impl Iterator<Item = ProcessId>,
        direction: Direction,
    ) -> Self {
        const WAITS: [Cause; 4] = [
            Cause::DiskIo,
            Cause::FileFault,
            Cause::AnonFault,
            Cause::IoUring,
        ];
        let evidence = |usage: &Usage| match usage.block_bytes[direction] {
            0 => u8::from(WAITS.iter().any(|it| usage.time_ns[*it] > 0)),
            _ => 2,
        };
        let weight = |usage: &Usage| WAITS.map(|it| usage.waits[it]).iter().sum::<u64>().max(1);
        let members =
            Vec::from_iter(members.filter_map(|id| Some((id, &window.processes.get(&id)?.usage))));
        let best = members.iter().map(|it| evidence(it.1)).max();
        let chosen = members
            .into_iter()
            .filter(|it| Some(evidence(it.1)) == best);
        Self(chosen.map(|(id, usage)| (id, weight(usage))).collect())
    }

    /// Calls `add` with each process's share of `amounts`. The shares add up exactly.
    fn divide<const N: usize>(
        &self,
        window: &mut Window,
        mut amounts: [u64; N],
        add: impl Fn(&mut Process, [u64; N]),
    ) {
        let mut weight_left: u64 = self.0.iter().map(|it| it.1).sum();
        for (id, weight) in &self.0 {
            let part = *weight as f64 / weight_left as f64;
            weight_left -= weight;
            let share = amounts.each_mut().map(|left| {
                let share = ((*left as f64 * part).round() as u64).min(*left);
                *left -= share;
                share
            });
            if let Some(process) = window.processes.get_mut(id).filter(|_| share != [0; N]) {
                add(process, share);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each process's share of 100 reads, given the bytes that it read and its waits for storage.
    fn shares<const N: usize>(processes: [(u64, u64); N]) -> [u64; N] {
        let mut window = Window::default();
        let ids: [_; N] = std::array::from_fn(|it| ProcessId(it as u64));
        for (id, (bytes, waits)) in ids.into_iter().zip(processes) {
            let usage = &mut window.processes.entry(id).or_default().usage;
            usage.block_bytes[Direction::Read] = bytes;
            (usage.waits[Cause::DiskIo], usage.time_ns[Cause::DiskIo]) = (waits, waits);
        }
        Submitters::among(&window, ids.into_iter(), Direction::Read).divide(
            &mut window,
            [100],
            |process, [share]| {
                process.usage.block_requests[Direction::Read] += share;
            },
        );
        ids.map(|id| window.processes[&id].usage.block_requests[Direction::Read])
    }

    #[test]
    fn deferred_requests_all_go_to_those_that_can_have_submitted_them() {
        assert_eq!(
            shares([(4096, 30), (1 << 20, 10), (0, 50), (0, 0)]),
            [75, 25, 0, 0]
        );
        assert_eq!(shares([(0, 0), (0, 1)]), [0, 100], "from an earlier window");
        assert_eq!(shares([(1, 1); 3]).iter().sum::<u64>(), 100);
    }
}
