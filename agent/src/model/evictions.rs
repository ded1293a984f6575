//! Who suffered each eviction, and whose demand caused it.
//!
//! The kernel says only which file lost pages and who was reclaiming. The loss is shared among the
//! file's recent users, and background reclaim among those who have lately asked for memory.

use std::collections::HashMap;

use super::{FileId, ProcessId, Window};
use crate::ledger::tables::BACKGROUND;

const MAX_FILES: usize = 16_384;
const MAX_SHARERS: usize = 32;
const USE_HALF_LIFE_SECONDS: f64 = 30.0;
const DEMAND_HALF_LIFE_SECONDS: f64 = 1.0;

#[derive(Clone, Copy, Debug)]
pub struct Eviction {
    pub file: FileId,
    pub reclaimer: ProcessId,
    pub bytes: u64,
}

/// Processes with weights that fade.
#[derive(Clone, Debug, Default)]
struct Shares(Vec<(ProcessId, f64)>);

impl Shares {
    fn add(&mut self, process: ProcessId, weight: f64) {
        if let Some((_, known)) = self.0.iter_mut().find(|(id, _)| *id == process) {
            *known += weight;
        } else if self.0.len() < MAX_SHARERS {
            self.0.reserve_exact(1);
            self.0.push((process, weight));
        } else if let Some(least) = self.0.iter_mut().min_by(|a, b| a.1.total_cmp(&b.1))
            && least.1 < weight
        {
            *least = (process, weight);
        }
    }

    fn total(&self) -> f64 {
        self.0.iter().map(|(_, weight)| weight).sum()
    }

    fn split(&self, bytes: u64) -> impl Iterator<Item = (ProcessId, u64)> {
        let total = self.total();
        let part =
            move |(id, weight): &(ProcessId, f64)| (*id, (bytes as f64 * weight / total) as u64);
        self.0.iter().map(part).filter(|(_, part)| *part > 0)
    }
}

/// What is remembered from window to window.
#[derive(Debug, Default)]
pub struct Tenancy {
    users: HashMap<FileId, Shares>,
    demand: Shares,
}

impl Tenancy {
    /// Notes that `process` brought in or touched `bytes` of `file`.
    pub fn note_use(&mut self, file: FileId, process: ProcessId, bytes: u64) {
        if bytes > 0 {
            self.users
                .entry(file)
                .or_default()
                .add(process, bytes as f64);
        }
    }

    /// Books `evictions` in `window`, after that window's uses have been noted.
    pub fn settle(&mut self, window: &mut Window, evictions: &[Eviction]) {
        for (id, process) in &window.processes {
            let demand = process.usage.inserted_bytes + process.usage.private_growth_bytes;
            if demand > 0 {
                self.demand.add(*id, demand as f64);
            }
        }
        for eviction in evictions {
            let alone = Shares(vec![(eviction.reclaimer, 1.0)]);
            let delegated =
                eviction.reclaimer == ProcessId(BACKGROUND) && self.demand.total() >= 1.0;
            let culprits = if delegated { &self.demand } else { &alone };
            let victims = self.users.get(&eviction.file).into_iter();
            for (victim, bytes) in victims.flat_map(|users| users.split(eviction.bytes)) {
                let Some(process) = window.processes.get_mut(&victim) else {
                    continue;
                };
                process.usage.evicted_bytes += bytes;
                let mut file = process
                    .detailed
                    .then(|| process.files.entry(eviction.file).or_default());
                if let Some(file) = &mut file {
                    file.counts.evicted_bytes += bytes;
                }
                for (culprit, bytes) in culprits.split(bytes) {
                    *process.evicted_by.entry(culprit).or_default() += bytes;
                    if let Some(file) = &mut file {
                        *file.evicted_by.entry(culprit).or_default() += bytes;
                    }
                }
            }
        }
        // A weight stands for what its user still has cached.
        for eviction in evictions {
            if let Some(users) = self.users.get_mut(&eviction.file) {
                let left = (1.0 - eviction.bytes as f64 / users.total()).max(0.0);
                users
                    .0
                    .iter_mut()
                    .for_each(|(_, weight)| *weight = (*weight * left).max(1.0));
            }
        }
        self.age(window);
    }

    fn age(&mut self, window: &Window) {
        let left = |half_life: f64| 0.5_f64.powf(window.seconds() / half_life);
        self.demand.0.retain_mut(|(_, weight)| {
            *weight *= left(DEMAND_HALF_LIFE_SECONDS);
            *weight >= 1.0
        });
        let fade = left(USE_HALF_LIFE_SECONDS);
        self.users.retain(|_, users| {
            users.0.retain_mut(|(id, weight)| {
                // A quiet user still owns the pages that it brought in.
                *weight = (*weight * fade).max(1.0);
                window
                    .processes
                    .get(id)
                    .is_some_and(|process| !process.exited)
            });
            !users.0.is_empty()
        });
        if self.users.len() > MAX_FILES {
            let mut weights: Vec<_> = self
                .users
                .iter()
                .map(|(file, users)| (*file, users.total()))
                .collect();
            weights.sort_by(|a, b| b.1.total_cmp(&a.1));
            for (file, _) in &weights[MAX_FILES * 3 / 4..] {
                self.users.remove(file);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kswapd_works_for_those_who_want_memory() {
        let [tenant, reader, hog] = [10, 11, 12].map(ProcessId);
        let mut window = Window::default();
        window.processes.entry(tenant).or_default().detailed = true;
        window
            .processes
            .entry(reader)
            .or_default()
            .usage
            .inserted_bytes = 300;
        window
            .processes
            .entry(hog)
            .or_default()
            .usage
            .private_growth_bytes = 100;
        let file = FileId::default();
        let mut tenancy = Tenancy::default();
        tenancy.note_use(file, tenant, 1);
        let by = |reclaimer, bytes| Eviction {
            file,
            reclaimer,
            bytes,
        };
        tenancy.settle(&mut window, &[by(ProcessId(BACKGROUND), 1000), by(hog, 50)]);

        let tenant = &window.processes[&tenant];
        assert_eq!(tenant.usage.evicted_bytes, 1050);
        assert_eq!(tenant.evicted_by, [(reader, 750), (hog, 300)].into());
        assert_eq!(tenant.files[&file].evicted_by, tenant.evicted_by);
        assert_eq!(window.processes[&reader].usage.evicted_bytes, 0);
    }
}
