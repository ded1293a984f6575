"""The process dashboard: why the chosen processes stall."""

import findings
from grafana_foundation_sdk.builders import dashboard
from parts import ALL, ZERO, Panel, Query, Scope, board, budget, graph, stack, variable
from promql import WORKING, placed

# Each variable offers what those before it leave.
VARIABLES = ("namespace", "pod", "name", "cgroup")
CHOSEN = [f'{it}=~"${it}"' for it in VARIABLES]
GROUP = Scope(*CHOSEN)


def split(metric: str, label: str) -> Query:
    return GROUP.rate(metric, by=label), f"{{{{{label}}}}}"


def quantiles(metric: str) -> list[Query]:
    return [(GROUP.quantile(p / 100, metric), f"p{p}") for p in (50, 95, 99)]


def of_cgroups(expression: str) -> str:
    """Keeps the cgroups that the chosen processes are in."""
    return f"({expression} and on (job, instance, cgroup) {GROUP.series('threads')})"


def requests() -> list[Panel]:
    asked = GROUP.rate("dependency_requests_total")
    served = GROUP.rate("request_duration_seconds_count")
    return [
        graph(
            "Request latency",
            "From a request's arrival to its reply, on any TCP or Unix socket.",
            "s",
            *quantiles("request_duration_seconds"),
        ),
        graph(
            "Request rate",
            "Requests that the processes answered, and those that they made of others.",
            "ops",
            (f"{served} or {ZERO}", "served"),
            (f"{asked} or {ZERO}", "made"),
        ),
        graph(
            "Dependency latency",
            "The mean time of the requests that the processes made.",
            "s",
            (f"{GROUP.rate('dependency_seconds_total')} / {asked}", "mean"),
        ),
    ]


def time() -> list[Panel]:
    behind = GROUP.rate("futex_behind_seconds_total", 'cause!~"idle|timeout|unknown"', by="cause")
    return [
        budget(
            "Time budget",
            "The mean number of threads in each state, without idle and futex waits.",
            GROUP.time(WORKING, by="cause"),
        ),
        budget(
            "Behind futex waits",
            "Futex waits by what held up the waker, counted when they end. Parked threads "
            "are left out.",
            behind,
        ),
        graph(
            "Threads lost",
            "Thread seconds lost per second, by kind of finding.",
            "short",
            (GROUP.findings("kind"), "{{kind}}"),
            width=6,
        ),
        graph(
            "Reasons",
            "The finer reason of each finding that has one.",
            "short",
            GROUP.reasons(),
            width=6,
        ),
        graph(
            "Threads",
            "All threads, and the mean number that are active, waiting on a futex or idle.",
            "short",
            (f"sum({GROUP.series('threads')})", "all"),
            (GROUP.time(WORKING), "active, less futex waits"),
            (GROUP.time('cause=~"idle|futex"', by="cause"), "{{cause}}"),
            width=6,
        ),
        graph(
            "Blocked async workers",
            "The mean number of an async runtime's workers blocked in disk I/O or faults.",
            "short",
            (f"{GROUP.rate('executor_blocked_seconds_total')} or {ZERO}", "blocked"),
            width=6,
        ),
    ]


def cpu() -> list[Panel]:
    throttled = f"rate({ALL.series('cgroup_cpu_throttled_seconds_total')}[$__rate_interval])"
    return [
        stack(
            "On CPU",
            "The mean number of busy CPUs, by the code that ran. It is sampled.",
            "short",
            split("on_cpu_seconds_total", "code"),
            width=6,
        ),
        stack(
            "Preempted by",
            "Threads waiting for a CPU, by the class of task that preempted them.",
            "short",
            split("preempted_seconds_total", "preemptor"),
            width=6,
        ),
        graph(
            "Run queue by previous state",
            "Threads waiting for a CPU, by what they had been doing; and the most that any of "
            "their cgroups was throttled by its CPU quota.",
            "short",
            split("run_queue_seconds_total", "state"),
            (f"max{of_cgroups(throttled)} or {ZERO}", "throttled"),
            width=6,
        ),
        stack(
            "Context switches",
            "Sleeps, which are voluntary, and preemptions.",
            "ops",
            split("context_switches_total", "kind"),
            width=6,
        ),
    ]


def memory() -> list[Panel]:
    def cgroups(metric: str, legend: str) -> Query:
        return f"min{of_cgroups(ALL.series(metric))}", legend

    def by_place(expression: str, *labels: str) -> str:
        by = ", ".join(("place", "container", *labels))
        return f"max by ({by}) ({placed(expression, 'cgroup')})"

    limit, _ = cgroups("cgroup_memory_limit_bytes", "")
    # A quiet cgroup has no series at all, which does not mean that it has no limit.
    room, _ = cgroups("cgroup_cache_room_bytes", "")
    host = f"min({ALL.series('host_memory_bytes')}) and {room}"
    limits = ALL.series("cgroup_memory_limit_bytes")
    fit = of_cgroups(ALL.series("cgroup_memory_fit_bytes"))
    return [
        graph(
            "Page cache",
            "When most inserts are refaults (pages reread after eviction), the cache is thrashing.",
            "binBps",
            (GROUP.rate("page_cache_inserted_bytes_total"), "inserted"),
            (GROUP.rate("page_cache_evicted_bytes_total"), "evicted"),
            (GROUP.rate("page_cache_refault_bytes_total"), "refaulted"),
        ),
        graph(
            "Memory left for the page cache",
            "The processes' private memory; and among their cgroups, the tightest limit and the "
            "least memory left for the page cache.",
            "bytes",
            (f"{limit} or ({host})", "limit"),
            (f"sum({GROUP.series('private_memory_bytes')})", "private"),
            (room, "left for cache"),
            cgroups("cgroup_cache_room_per_thread_bytes", "left per busy thread"),
        ),
        graph(
            "Working set and memory limit",
            "The memory limit at which refaults would stop, beside the cgroup's current limit. "
            "Allow a tenth more. With at_least=true, the estimate is only a lower bound.",
            "bytes",
            (
                by_place(fit, "at_least"),
                "{{place}} {{container}} working set (at_least={{at_least}})",
            ),
            (
                by_place(f"{limits} and on (job, instance, cgroup) {fit}"),
                "{{place}} {{container}} limit",
            ),
        ),
        graph(
            "Page faults",
            "Major and minor faults, and the same faults by the memory that they touched.",
            "ops",
            split("page_faults_total", "kind"),
            split("page_faults_by_memory_total", "memory"),
            width=6,
        ),
        graph(
            "Fault waits",
            "Off-CPU waits in page faults.",
            "s",
            *quantiles("fault_wait_seconds"),
            width=6,
        ),
        graph(
            "Block I/O",
            "Bytes that these processes submitted.",
            "binBps",
            split("block_io_bytes_total", "direction"),
            width=6,
        ),
        graph(
            "Block latency",
            "If it stays low while threads stall, the disk is not the cause.",
            "s",
            *quantiles("block_io_latency_seconds"),
            width=6,
        ),
    ]


def build() -> dashboard.Dashboard:
    rows = {
        "Now": [findings.listing(GROUP, height=5)],
        "Requests": requests(),
        "Time": time(),
        "CPU": cpu(),
        "Memory and storage": memory(),
    }
    process = board("process", "Process", "Why the chosen processes stall.", rows)
    for index, name in enumerate(VARIABLES):
        process.with_variable(variable(name, ALL.series("threads", *CHOSEN[:index]), ".*"))
    return findings.marks(process, GROUP)
