"""The fleet dashboard: which hosts, pods and processes stall.

Over a range it reads only recorded series and those of which a host has few.
"""

import findings
import rules
from grafana_foundation_sdk.builders import dashboard, timeseries
from parts import ALL, HOSTS, ZERO, Panel, board, budget, figure, graph, process_link, stack
from promql import GROUP, total

LINES = 6
# A legend, and the variables that its lines set in the process dashboard.
BY_HOST = ("{{instance}}", "instance")
BY_GROUP = ("{{place}} {{name}}", "instance", "name", "cgroup")
BY_CGROUP = ("{{place}} {{part}}", "instance", "cgroup")


def recorded(rule: rules.Rule) -> str:
    return f"{rule.record}{{{HOSTS}}}"


def highest(series: str, over_time: str = "sum") -> str:
    """Ranks once for the whole range, since at each step topk would choose other lines."""
    return f"topk({LINES}, {over_time}_over_time({series}[$__range] @ end()))"


def lowest(series: str) -> str:
    return f"bottomk({LINES}, min_over_time({series}[$__range] @ end()))"


def lines(title: str, about: str, unit: str, query: str, by: tuple[str, ...]) -> timeseries.Panel:
    legend, *variables = by
    link = dashboard.DashboardLink("Why?").url(process_link("__field.labels", *variables))
    panel = graph(title, about, unit, (query, legend), width=12)
    return panel.data_links([link]).fill_opacity(0).no_value("None").interval(rules.INTERVAL)


def worst(title: str, about: str, unit: str, rule: rules.Rule, by: tuple[str, ...]) -> Panel:
    series = recorded(rule)
    return lines(title, about, unit, f"{series} and {highest(series, 'max')}", by)


COSTLIEST = highest(recorded(rules.LOST))
LOST = "Thread seconds that findings cost each second"


def now() -> list[Panel]:
    with_findings = f"count(count by (instance) ({ALL.series('finding')})) or {ZERO}"
    lost = f"{total(ALL.series('finding_lost_threads'))} or {ZERO}"
    return [
        findings.listing(ALL, height=10),
        figure(
            "Hosts", "Daemons that answer scrapes.", "short", total(ALL.series("build_info")), None
        ),
        figure("Hosts with findings", "Hosts with any finding now.", "short", with_findings, 1),
        figure("Threads lost", f"{LOST}.", "short", lost, 1),
        figure(
            "Refaults",
            "Bytes reread into the page cache after their eviction.",
            "binBps",
            f"{total(recorded(rules.REFAULTS_BY_HOST))} or {ZERO}",
            None,
        ),
    ]


def who() -> list[Panel]:
    lost, latency = recorded(rules.LOST), recorded(rules.LATENCY)
    p99 = "The 99th percentile of the time from a request's arrival to its reply, up to a second"
    return [
        lines(
            "Threads lost, by process",
            f"{LOST}, for the processes that lost most. The marks are where their findings began.",
            "short",
            f"{lost} and {COSTLIEST}",
            BY_GROUP,
        ),
        lines(
            "Request latency of those processes, p99",
            f"{p99}.",
            "s",
            f"{latency} and on ({GROUP}) {COSTLIEST}",
            BY_GROUP,
        ),
        worst("Threads lost, by host", f"{LOST}.", "short", rules.LOST_BY_HOST, BY_HOST),
        worst(
            "Highest request latency, p99",
            f"{p99}, with or without a finding.",
            "s",
            rules.LATENCY,
            BY_GROUP,
        ),
    ]


def why() -> list[Panel]:
    return [
        stack(
            "Threads lost, by finding",
            f"{LOST}.",
            "short",
            (ALL.findings("kind"), "{{kind}}"),
            width=12,
        ),
        stack(
            "Reasons",
            "How many groups have each finding, by its finer reason.",
            "short",
            ALL.reasons(),
            width=12,
        ),
        budget(
            "Waits",
            "The mean number of threads in each kind of wait, without idle and futex waits.",
            total(recorded(rules.WAITS), "cause"),
        ).interval(rules.INTERVAL),
        worst(
            "Most stalled",
            "The mean number of threads that wait for a CPU, memory or storage, with or without "
            "a finding.",
            "short",
            rules.STALLS,
            BY_GROUP,
        ),
    ]


def page_cache() -> list[Panel]:
    room = recorded(rules.CACHE_ROOM)
    return [
        worst(
            "Most refaults",
            "Bytes reread after their eviction, which is the measure of thrash.",
            "binBps",
            rules.REFAULTS,
            BY_GROUP,
        ),
        worst(
            "Most inserted",
            "The processes that fill the page cache, and so evict the pages of others.",
            "binBps",
            rules.INSERTS,
            BY_GROUP,
        ),
        lines(
            "Least cache per busy thread",
            "Memory left for the page cache, divided by the busy threads that share it, among the "
            "cgroups that read files. It falls before a thrash begins.",
            "bytes",
            f"{room} and {lowest(room)}",
            BY_CGROUP,
        ),
        worst(
            "Working set",
            "The memory limit at which refaults would stop, for the cgroups that need most.",
            "bytes",
            rules.WORKING_SET,
            BY_CGROUP,
        ),
    ]


def agents() -> list[Panel]:
    def hosts(condition: str) -> str:
        return f"count(count by (instance) ({condition})) or {ZERO}"

    groups = f"{ALL.series('groups')} / {ALL.series('max_groups')}"
    hooks, duty, scrape = recorded(rules.HOOKS), recorded(rules.DUTY), "scrape_duration_seconds"
    sampler = ALL.series("hook_up", 'hook="sample"')
    none = f'on () label_replace({ZERO}, "kind", "none", "", "")'
    panels = [
        stack(
            "Lost events",
            "Events that the probes could not record. Figures are then too low, except for "
            "context switches, which are repaired.",
            "ops",
            (f"{total(recorded(rules.LOSSES), 'kind')} or {none}", "{{kind}}"),
        ),
        graph(
            "Occupancy",
            "How full the fullest kernel tables and the limit on groups are, on the fullest host.",
            "percentunit",
            (f"max by (table) ({recorded(rules.OCCUPANCY)})", "{{table}}"),
            (f"max({groups})", "groups"),
        ),
        graph(
            "Attached hooks",
            "If hosts differ, some kernels refuse a hook. pagestall_hook_up says which.",
            "short",
            (f"max({hooks})", "most"),
            (f"min({hooks})", "fewest"),
        ),
        graph(
            "Hosts with lesser figures",
            "Without CPU sampling, CPU time is not broken down. While hooks are duty-cycled, some "
            "figures are estimates.",
            "short",
            (hosts(f"{sampler} == 0"), "no CPU sampling"),
            (hosts(f"{duty} < 1"), "hooks duty-cycled"),
            width=12,
        ),
        lines(
            "Scrape time",
            "The slowest daemons' time to collect and encode.",
            "s",
            f"{ALL.series(scrape)} and {highest(ALL.series(scrape))}",
            BY_HOST,
        ),
    ]
    return [panel.interval(rules.INTERVAL) for panel in panels]


def build() -> dashboard.Dashboard:
    rows = {
        "Now": now(),
        "Who stalls": who(),
        "Why": why(),
        "Page cache": page_cache(),
        "The agents": agents(),
    }
    fleet = board("fleet", "Fleet", "Which hosts, pods and processes stall.", rows)
    return findings.marks(fleet, ALL, among=COSTLIEST)
