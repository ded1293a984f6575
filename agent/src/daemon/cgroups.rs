//! Running totals and current memory and CPU limits of the cgroups that groups run in.

use std::collections::{HashMap, HashSet};

use pagestall_model::{CpuGroup, MemoryGroup, Name, Pod, Window};

#[derive(Clone, Debug, Default)]
pub struct Cgroup {
    pub pod: Option<Pod>,
    /// This and `quota_cpus` are `None` while the cgroup has no process.
    pub memory: Option<MemoryGroup>,
    pub quota_cpus: Option<f64>,
    pub refault_bytes: Option<u64>,
    pub evicted_bytes: Option<u64>,
    /// `None` until it has had a quota.
    pub throttling: Option<CpuGroup>,
}

/// Keyed by the path under the memory controller, even for CPU figures, so that queries can join
/// them with groups.
#[derive(Default)]
pub struct Cgroups(HashMap<Name, Cgroup>);

impl Cgroups {
    /// Adds `window` to the cgroups that are `wanted`, and forgets the others.
    pub fn add(&mut self, window: &Window, wanted: &HashSet<&Name>) {
        // Under v1 the processes of one memory cgroup can have different quotas.
        let mut tightest = HashMap::<&Name, &CpuGroup>::new();
        let mut pods = HashMap::new();
        for process in window.processes.values() {
            pods.extend(process.cgroup.as_ref().zip(process.pod.as_ref()));
            if let (Some(path), Some(cpu)) = (&process.cgroup, window.cpu_limit_of(process)) {
                let best = tightest.entry(path).or_insert(cpu);
                if cpu.quota_cpus < best.quota_cpus {
                    *best = cpu;
                }
            }
        }
        self.0.retain(|path, _| wanted.contains(path));
        for &path in wanted {
            let cgroup = self.0.entry(path.clone()).or_default();
            cgroup.pod = pods.remove(path).cloned().or(cgroup.pod.take());
            cgroup.memory = window.memory.get(path).cloned();
            if let Some(bytes) = cgroup.memory.as_ref().and_then(|it| it.refault_bytes) {
                *cgroup.refault_bytes.get_or_insert(0) += bytes;
            }
            if let Some(bytes) = cgroup.memory.as_ref().and_then(|it| it.evicted_bytes) {
                *cgroup.evicted_bytes.get_or_insert(0) += bytes;
            }
            let cpu = tightest.get(path);
            cgroup.quota_cpus = cpu.map(|cpu| cpu.quota_cpus);
            if let Some(cpu) = cpu {
                cgroup.throttling.get_or_insert_default().absorb(cpu);
            }
        }
    }

    pub fn get(&self, path: &Name) -> Option<&Cgroup> {
        self.0.get(path)
    }
}
