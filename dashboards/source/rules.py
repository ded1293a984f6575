"""The recording rules, which reduce each host to the few series that the fleet dashboard reads.

Each rule reads only the daemon's metrics and keeps hosts apart, so that the dashboard can choose
among them, and the rules can run in any order.
"""

from typing import NamedTuple

from promql import CGROUP, GROUP, HOST, STALLED, WORKING, placed, total

INTERVAL = "30s"
# How many groups or cgroups of one host can be in a ranking.
PER_HOST = 5
NAMED_GROUP = f"{GROUP}, namespace, pod"
NAMED_CGROUP = f"{CGROUP}, namespace, pod, container"


class Rule(NamedTuple):
    record: str
    expr: str


def rate(series: str, by: str) -> str:
    # Two minutes hold two samples at Prometheus's default scrape interval.
    return total(f"rate(pagestall_{series}[2m])", by)


def most(expression: str) -> str:
    return f"topk by ({HOST}) ({PER_HOST}, {expression})"


def of_groups(name: str, expression: str) -> Rule:
    return Rule(f"group:pagestall_{name}", placed(expression, "instance"))


def of_cgroups(name: str, expression: str) -> Rule:
    # A container's name is far shorter than its cgroup's path.
    part = f'label_replace({expression}, "part", "$1", "cgroup", ".*/([^/]+)|/")'
    part = f'label_replace({part}, "part", "$1", "container", "(.+)")'
    return Rule(f"cgroup:pagestall_{name}", placed(part, "instance"))


def busiest(name: str, series: str, floor: float) -> Rule:
    """The floor keeps idle groups out of a ranking that has room for them."""
    return of_groups(f"{name}:rate2m", most(f"{rate(series, NAMED_GROUP)} > {floor}"))


def latency() -> str:
    buckets = rate("request_duration_seconds_bucket", f"{NAMED_GROUP}, le")
    # Without requests the quantile is NaN, which the comparison drops.
    p99 = f"histogram_quantile(0.99, {buckets}) > 0"
    return f"{most(p99)} or ({p99} and on ({GROUP}) pagestall_finding_info)"


def cache_room() -> str:
    room = f"min by ({NAMED_CGROUP}) (pagestall_cgroup_cache_room_per_thread_bytes)"
    reading = f"{rate('page_cache_inserted_bytes_total', CGROUP)} > 1024"
    return f"bottomk by ({HOST}) ({PER_HOST}, {room} and on ({CGROUP}) {reading})"


# On a fleet, time on the CPUs would dwarf every wait.
WAITS = Rule(
    "instance_cause:pagestall_waiting_thread_seconds:rate2m",
    rate(f'thread_seconds_total{{{WORKING}, cause!="on_cpu"}}', f"{HOST}, cause"),
)
# A finding can come and go between two evaluations.
FINDINGS = "max_over_time(pagestall_finding_lost_threads[1m])"
LOST = of_groups("finding_lost_threads:max1m", total(FINDINGS, NAMED_GROUP))
LOST_BY_HOST = Rule("instance:pagestall_finding_lost_threads:max1m", total(FINDINGS, HOST))
LATENCY = of_groups("request_duration_seconds:p99_2m", latency())
STALLS = busiest("stalled_thread_seconds", f"thread_seconds_total{{{STALLED}}}", 0.05)
REFAULTS = busiest("page_cache_refault_bytes", "page_cache_refault_bytes_total", 1024)
INSERTS = busiest("page_cache_inserted_bytes", "page_cache_inserted_bytes_total", 1024)
REFAULTS_BY_HOST = Rule(
    "instance:pagestall_page_cache_refault_bytes:rate2m",
    rate("page_cache_refault_bytes_total", HOST),
)
WORKING_SET = of_cgroups(
    "cgroup_memory_fit_bytes:max",
    most(f"max by ({NAMED_CGROUP}) (pagestall_cgroup_memory_fit_bytes)"),
)
CACHE_ROOM = of_cgroups("cgroup_cache_room_per_thread_bytes:min", cache_room())
LOSSES = Rule(
    "instance_kind:pagestall_lost_events:rate2m",
    f"{rate('lost_events_total', f'{HOST}, kind')} > 0",
)
OCCUPANCY = Rule(
    "instance_table:pagestall_table_entries:max_ratio",
    f"topk by ({HOST}) (1, pagestall_table_entries / pagestall_table_capacity_entries)",
)
HOOKS = Rule("instance:pagestall_hook_up:sum", total("pagestall_hook_up", HOST))
DUTY = Rule(
    "instance:pagestall_hook_duty_ratio:min", f"min by ({HOST}) (pagestall_hook_duty_ratio)"
)


def build() -> list[dict[str, object]]:
    rules = [it._asdict() for it in globals().values() if isinstance(it, Rule)]
    return [{"name": "pagestall-fleet", "interval": INTERVAL, "rules": rules}]
