"""The fleet dashboard: which hosts, pods and processes stall."""

from grafana_foundation_sdk.builders import dashboard, timeseries
from parts import ALL, STALLED, WORKING, ZERO, Panel, board, budget, figure, graph, stack, total


def linked(panel: timeseries.Panel, *labels: str) -> timeseries.Panel:
    """Makes each line a link to the process dashboard."""
    chosen = "".join(f"&var-{name}=${{__field.labels.{name}:percentencode}}" for name in labels)
    url = "/d/pagestall-process?${datasource:queryparam}&${__url_time_range}" + chosen
    return panel.data_links([dashboard.DashboardLink("Why?").url(url)])


def worst(title: str, about: str, unit: str, query: str, legend: str, *labels: str) -> Panel:
    return linked(graph(title, about, unit, (f"topk(10, {query})", legend)), *labels)


def overview() -> list[Panel]:
    fit = ALL.series("cgroup_memory_fit_bytes")
    with_findings = f"count(count by (instance) ({ALL.series('finding')})) or {ZERO}"
    return [
        figure(
            "Hosts", "Daemons that answer scrapes.", "short", total(ALL.series("build_info")), None
        ),
        figure("Hosts with findings", "Hosts with any finding now.", "short", with_findings, 1),
        figure(
            "Stalled share",
            "The share of active time (less futex waits) spent waiting for a CPU, memory, storage "
            "or a kernel lock.",
            "percentunit",
            f"{ALL.time(STALLED)} / {ALL.time(WORKING)}",
            0.5,
        ),
        figure(
            "Refaults",
            "Bytes reread into the page cache after their eviction.",
            "binBps",
            ALL.rate("page_cache_refault_bytes_total"),
            None,
        ),
        budget(
            "Time budget",
            "The mean number of threads in each state, without idle and futex waits.",
            ALL.time(WORKING, by="cause"),
        ),
        graph(
            "Findings",
            "Thread seconds lost per second, by kind of finding.",
            "short",
            (ALL.findings("kind"), "{{kind}}"),
            width=12,
        ),
        graph(
            "Reasons",
            "How many groups have each finding, by its finer reason.",
            "short",
            ALL.reasons(),
            width=12,
        ),
        graph(
            "Working set",
            "The memory limit at which refaults would stop, for the ten cgroups that need most.",
            "bytes",
            (f"topk(10, max by (instance, cgroup) ({fit}))", "{{instance}} {{cgroup}}"),
            width=12,
        ),
    ]


def who() -> list[Panel]:
    # Name a pod by its uid, and anything else by its cgroup.
    owner = ALL.time(STALLED, by="instance, cgroup, pod_uid")
    owner = f'label_replace({owner}, "owner", "$1", "cgroup", "(.*)")'
    owner = f'label_replace({owner}, "owner", "pod $1", "pod_uid", "(.+)")'
    stalled = "The mean number of threads that wait for a CPU, memory, storage or a kernel lock."
    room = ALL.series("cgroup_cache_room_per_thread_bytes")
    group = ("{{instance}} {{name}}", "instance", "name")
    return [
        worst(
            "Hosts", stalled, "short", ALL.time(STALLED, by="instance"), "{{instance}}", "instance"
        ),
        worst(
            "Pods and cgroups",
            stalled,
            "short",
            total(owner, "instance, owner"),
            "{{instance}} {{owner}}",
            "instance",
        ),
        worst("Processes", stalled, "short", ALL.time(STALLED, by="instance, name"), *group),
        linked(
            graph(
                "Least cache per busy thread",
                "Memory left for the page cache, divided by the busy threads that share it. It "
                "falls before a thrash begins.",
                "bytes",
                (f"bottomk(10, {room})", "{{instance}} {{cgroup}}"),
            ),
            "instance",
            "cgroup",
        ),
        worst(
            "Most refaults",
            "Bytes reread after their eviction, which is the measure of thrash.",
            "binBps",
            ALL.rate("page_cache_refault_bytes_total", by="instance, name"),
            *group,
        ),
        worst(
            "Most inserted",
            "The processes that fill the page cache, and so evict the pages of others.",
            "binBps",
            ALL.rate("page_cache_inserted_bytes_total", by="instance, name"),
            *group,
        ),
    ]


def agents() -> list[Panel]:
    tables = f"{ALL.series('table_entries')} / {ALL.series('table_capacity_entries')}"
    groups = f"{ALL.series('groups')} / {ALL.series('max_groups')}"
    return [
        stack(
            "Lost events",
            "Events that the probes could not record. Figures are then too low, except for "
            "context switches, which are repaired.",
            "ops",
            (ALL.rate("lost_events_total", by="kind"), "{{kind}}"),
            width=8,
        ),
        graph(
            "Occupancy",
            "How full each kernel table and the limit on groups are, on the fullest host.",
            "percentunit",
            (f"max by (table) ({tables})", "{{table}}"),
            (f"max({groups})", "groups"),
            width=8,
        ),
        graph(
            "Hooks",
            "The share of hosts on which each hook is attached.",
            "percentunit",
            (f"avg by (hook) ({ALL.series('hook_up')})", "{{hook}}"),
            width=8,
        ),
        graph(
            "Hook duty cycle",
            "The lowest share of its events that a hook sees. Below 100%, some figures are "
            "estimates.",
            "percentunit",
            (f"bottomk(10, min by (instance) ({ALL.series('hook_duty_ratio')}))", "{{instance}}"),
            width=12,
        ),
        graph(
            "Scrape time",
            "The slowest daemons' time to collect and encode.",
            "s",
            (f"topk(5, {ALL.series('scrape_duration_seconds')})", "{{instance}}"),
            width=12,
        ),
    ]


def build() -> dashboard.Dashboard:
    rows = {"Overview": overview(), "Who stalls": who(), "The agents": agents()}
    return board("fleet", "Fleet", "Which hosts, pods and processes stall.", rows)
