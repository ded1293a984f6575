//! The limits that groups live under.

use pagestall_model::seconds;

use super::{Family, counter, gauge};
use crate::daemon::totals::CgroupView;

type Of = CgroupView;

pub const CGROUP: &[Family<Of>] = &[
    gauge::<Of>(
        "pagestall_cgroup_memory_limit_bytes",
        "The tightest memory limit on the cgroup or an ancestor, and whose it is. Absent when only the host's memory bounds it.",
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
        "The limit at which it would stop reading pages again, estimated over the last five minutes: for the cgroup `limited_by`, or the host if that is empty. Absent if more memory would not help, or too little was seen.",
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
        "Headroom for page cache: the limit, or the host's memory, less all that cannot be dropped.",
        |view, out| out.if_known(view.cgroup.memory.as_ref().map(|it| it.cache_room_bytes)),
    ),
    gauge::<Of>(
        "pagestall_cgroup_cache_room_per_thread_bytes",
        "The headroom divided by the busy threads that shared it over the last 10 to 15 seconds, at least one.",
        |view, out| {
            let room = view.cgroup.memory.as_ref().map(|it| it.cache_room_bytes);
            out.if_known(room.map(|room| (room as f64 / view.busy_threads) as u64));
        },
    ),
    counter::<Of>(
        "pagestall_cgroup_refault_bytes_total",
        "File pages read again after their eviction, by the kernel's own count. Under cgroup v2 it includes the cgroups below.",
        |view, out| out.if_known(view.cgroup.refault_bytes),
    ),
    counter::<Of>(
        "pagestall_cgroup_evicted_bytes_total",
        "The cgroup's own file pages that reclaim took, also those whose users are not known.",
        |view, out| out.if_known(view.cgroup.evicted_bytes),
    ),
    gauge::<Of>(
        "pagestall_cgroup_quota_cpus",
        "The tightest CPU quota on the cgroup's processes. Absent without one.",
        |view, out| out.if_known(view.cgroup.quota_cpus),
    ),
    counter::<Of>(
        "pagestall_cgroup_cpu_throttled_seconds_total",
        "Time for which that quota held back its cgroup, summed over CPUs.",
        |view, out| {
            let throttling = view.cgroup.throttling.as_ref();
            out.if_known(throttling.map(|it| seconds(it.throttled_ns)));
        },
    ),
    counter::<Of>(
        "pagestall_cgroup_cpu_throttled_periods_total",
        "Periods in which that quota ran out.",
        |view, out| out.if_known(view.cgroup.throttling.as_ref().map(|it| it.throttled_periods)),
    ),
];
