//! Metrics of the cgroups that groups run in: their limits, and how they fare under them.

use pagestall_model::seconds;

use super::family::{Family, counter, gauge};
use crate::daemon::totals::CgroupView;

type Of = CgroupView;

pub const CGROUP: &[Family<Of>] = &[
    gauge::<Of>(
        "pagestall_cgroup_memory_limit_bytes",
        "The tightest memory limit on the cgroup or an ancestor, and the cgroup that sets it. Absent when only the host's memory bounds it.",
        |view, out| {
            if let Some(memory) = &view.cgroup.memory
                && let (Some(bytes), Some(path)) = (memory.limit_bytes, &memory.limited_by)
            {
                out.add([path.to_string()], bytes);
            }
        },
    )
    .by(&["limited_by"]),
    gauge::<Of>(
        "pagestall_cgroup_memory_fit_bytes",
        "The working set: the memory limit at which refaults would stop, estimated over the last five minutes. It is for the cgroup `limited_by`, or the host if that is empty. Absent if more memory would not help, or there is too little data.",
        |view, out| {
            if let Some((limiting_cgroup, fit)) = &view.fit {
                let limiting_cgroup = limiting_cgroup.clone().unwrap_or_default().to_string();
                out.add([limiting_cgroup, fit.at_least.to_string()], fit.bytes);
            }
        },
    )
    .by(&["limited_by", "at_least"]),
    gauge::<Of>(
        "pagestall_cgroup_private_memory_bytes",
        "Anonymous and shared memory under that limit, or on the host when there is none.",
        |view, out| out.if_known(view.cgroup.memory.as_ref().map(|it| it.private_bytes)),
    ),
    gauge::<Of>(
        "pagestall_cgroup_cache_room_bytes",
        "Memory left for the page cache: the limit, or the host's memory, less what cannot be reclaimed.",
        |view, out| out.if_known(view.cgroup.memory.as_ref().map(|it| it.cache_room_bytes)),
    ),
    gauge::<Of>(
        "pagestall_cgroup_cache_room_per_thread_bytes",
        "Memory left for the page cache, divided by the busy threads that shared it over the last 10 to 15 seconds (at least one).",
        |view, out| {
            let room = view.cgroup.memory.as_ref().map(|it| it.cache_room_bytes);
            out.if_known(room.map(|room| (room as f64 / view.busy_threads) as u64));
        },
    ),
    counter::<Of>(
        "pagestall_cgroup_refault_bytes_total",
        "Refaults (file pages reread after eviction), by the kernel's own count. Under cgroup v2 it includes the cgroups below.",
        |view, out| out.if_known(view.cgroup.refault_bytes),
    ),
    counter::<Of>(
        "pagestall_cgroup_evicted_bytes_total",
        "The cgroup's own file pages that reclaim evicted, including those whose users are not known.",
        |view, out| out.if_known(view.cgroup.evicted_bytes),
    ),
    gauge::<Of>(
        "pagestall_cgroup_quota_cpus",
        "The tightest CPU quota on the cgroup's processes. Absent without one.",
        |view, out| out.if_known(view.cgroup.quota_cpus),
    ),
    counter::<Of>(
        "pagestall_cgroup_cpu_throttled_seconds_total",
        "Time for which the CPU quota throttled its cgroup, summed over CPUs.",
        |view, out| {
            let throttling = view.cgroup.throttling.as_ref();
            out.if_known(throttling.map(|it| seconds(it.throttled_ns)));
        },
    ),
    counter::<Of>(
        "pagestall_cgroup_cpu_throttled_periods_total",
        "Periods in which the CPU quota ran out.",
        |view, out| out.if_known(view.cgroup.throttling.as_ref().map(|it| it.throttled_periods)),
    ),
];
