//! Metrics of a group's page faults, page cache and block I/O.

use pagestall_model::{Counter, Direction, FaultKind, Figure, seconds};

use super::family::{Family, Value, counter, gauge, histogram};
use crate::daemon::series::Detail;
use crate::daemon::totals::GroupView;

type Of = GroupView;

/// The lowest bucket bound, in seconds, for latencies that involve a sleep.
const SLEEP: f64 = 60e-6;

pub const MEMORY: &[Family<Of>] = &[
    counter::<Of>(
        "pagestall_page_faults_total",
        "Major and minor page faults, as the kernel counts them.",
        |group, out| {
            out.add(["major"], group.usage.major_faults);
            out.add(["minor"], group.usage.minor_faults);
        },
    )
    .by(&["kind"])
    .from(Detail::Main),
    counter::<Of>(
        "pagestall_page_faults_by_memory_total",
        "Page faults by the kind of memory that they touched. A running thread's last few are not yet included. Where the kernel cannot tell, file or anon is absent and counts as unknown.",
        |group, out| {
            for kind in FaultKind::ALL {
                let measured = match kind {
                    FaultKind::File => out.snapshot.sources.has(Figure::FileFaults),
                    FaultKind::Anon => out.snapshot.sources.has(Figure::AnonFaults),
                    FaultKind::Unknown => true,
                };
                if measured {
                    out.add([kind.key()], group.usage.faults[kind]);
                }
            }
        },
    )
    .by(&["memory"])
    .once_used(),
    histogram::<Of>(
        "pagestall_fault_wait_seconds",
        "Off-CPU waits in file and anonymous faults.",
        |group, out| out.only(Value::latency(&group.usage.fault_waits, SLEEP)),
    )
    .once_used(),
    counter::<Of>(
        "pagestall_page_cache_inserted_bytes_total",
        "Bytes that the group inserted into the page cache.",
        |group, out| out.only(group.usage.inserted_bytes),
    )
    .needs(Figure::Inserts)
    .from(Detail::Main),
    counter::<Of>(
        "pagestall_page_cache_inserted_folios_total",
        "Folios that the group inserted into the page cache, for each size in bytes that has occurred.",
        |group, out| {
            let orders = group.usage.folios.0.into_iter().enumerate();
            for (order, count) in orders.filter(|(_, count)| *count > 0) {
                out.add([(out.snapshot.host.page_bytes << order).to_string()], count);
            }
        },
    )
    .by(&["size"])
    .needs(Figure::Inserts),
    counter::<Of>(
        "pagestall_page_cache_evicted_bytes_total",
        "Bytes of the group's files that were evicted from the page cache, whichever process needed the memory.",
        |group, out| out.only(group.usage.evicted_bytes),
    )
    .needs(Figure::Evictions)
    .from(Detail::Main),
    counter::<Of>(
        "pagestall_page_cache_refault_bytes_total",
        "Refaults: bytes that the group reread after their eviction, however long ago that was.",
        |group, out| out.only(group.usage[Counter::RefaultBytes]),
    )
    .needs(Figure::Refaults)
    .from(Detail::Main),
    gauge::<Of>(
        "pagestall_private_memory_bytes",
        "Resident anonymous memory of the live processes, by the kernel's approximate count.",
        |group, out| out.only(group.levels.private_bytes),
    )
    .from(Detail::Main),
    counter::<Of>(
        "pagestall_private_memory_growth_bytes_total",
        "Growth of resident anonymous memory.",
        |group, out| out.only(group.usage.private_growth_bytes),
    )
    .once_used(),
    counter::<Of>(
        "pagestall_block_io_bytes_total",
        "Block I/O, charged to the group that submitted it.",
        |group, out| out.each(Direction::ALL.map(Direction::key), group.usage.block_bytes.0),
    )
    .by(&["direction"])
    .needs(Figure::BlockBytes)
    .from(Detail::Main),
    counter::<Of>(
        "pagestall_block_io_writeback_bytes_total",
        "The part of the written bytes that was a kernel flusher's writeback.",
        |group, out| out.only(group.usage[Counter::WritebackBytes]),
    )
    .needs(Figure::BlockBytes)
    .once_used(),
    counter::<Of>(
        "pagestall_block_io_requests_total",
        "Requests to block devices.",
        |group, out| out.each(Direction::ALL.map(Direction::key), group.usage.block_requests.0),
    )
    .by(&["direction"])
    .needs(Figure::BlockLatency)
    .once_used(),
    histogram::<Of>(
        "pagestall_block_io_latency_seconds",
        "Latency of requests to block devices.",
        |group, out| out.only(Value::latency(&group.usage.block_latency, SLEEP)),
    )
    .needs(Figure::BlockLatency)
    .once_used(),
];

pub const FUNCTIONS: &[Family<Of>] = &[
    histogram::<Of>(
        "pagestall_handle_mm_fault_seconds",
        "Wall time of page faults. A fault with retries counts once.",
        |group, out| out.only(Value::latency(&group.usage.functions.handle_mm_fault, 0.0)),
    )
    .needs(Figure::FaultFunctions)
    .once_used(),
    histogram::<Of>(
        "pagestall_filemap_fault_seconds",
        "Wall time of faults in filemap_fault, which finds or reads a mapped file's page.",
        |group, out| out.only(Value::latency(&group.usage.functions.filemap_fault, 0.0)),
    )
    .needs(Figure::FaultFunctions)
    .once_used(),
    counter::<Of>(
        "pagestall_page_cache_insert_seconds_total",
        "Wall time in the kernel function that inserts into the page cache.",
        |group, out| out.only(seconds(group.usage.functions.insert_ns)),
    )
    .needs(Figure::InsertFunction)
    .once_used(),
    counter::<Of>(
        "pagestall_page_cache_insert_calls_total",
        "Calls of the kernel function that inserts into the page cache.",
        |group, out| out.only(group.usage.functions.inserts),
    )
    .needs(Figure::InsertFunction)
    .once_used(),
    counter::<Of>(
        "pagestall_page_cache_insert_races_total",
        "Inserts that failed because another thread got there first, for groups that have inserted.",
        |group, out| {
            let functions = &group.usage.functions;
            out.if_known((functions.inserts > 0).then_some(functions.insert_races));
        },
    )
    .needs(Figure::InsertFunction),
];
