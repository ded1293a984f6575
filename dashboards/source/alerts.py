"""The alert rules, which work without the recording rules."""

from typing import NamedTuple

import notices
from promql import CGROUP, HOST, WORKING

# The shortest finding lasts about this long, and the rules must not miss it.
STEP_SECONDS = 15
Rule = dict[str, object]


class About(NamedTuple):
    """What an alert's labels name, and how to find the finding that belongs to it."""

    who: str
    variables: tuple[str, ...]
    details: str
    finding: dict[str, str]


OF_GROUP = {"name": "$labels.name", "cgroup": "$labels.cgroup"}
PROCESS = About(
    notices.GROUP,
    ("instance", "name", "cgroup"),
    notices.DETAILS,
    OF_GROUP | {"kind": "$labels.kind"},
)
ENDED = PROCESS._replace(finding=OF_GROUP | {"kind": '"killed"'})
CULPRIT = PROCESS._replace(
    details=notices.VICTIM,
    finding={
        "kind": "$labels.kind",
        "culprit": "$labels.name",
        "culprit_namespace": "$labels.namespace",
        "culprit_pod": "$labels.pod",
    },
)
THRASHING_CGROUP = About(
    notices.CGROUP,
    ("instance", "cgroup"),
    notices.DETAILS,
    {"cgroup": "$labels.cgroup", "kind": '"page_cache_thrash"'},
)


def alert(name: str, severity: str, expr: str, timing: dict[str, str], **annotations: str) -> Rule:
    name = f"Pagestall{name}"
    return {
        "alert": name,
        "expr": expr,
        **timing,
        "labels": {"severity": severity},
        "annotations": annotations | {"runbook_url": notices.runbook(name)},
    }


def told(about: About, summary: str, what: str) -> dict[str, str]:
    return {
        "summary": summary,
        "description": f"{about.who} {what}" + notices.finding(about.details, **about.finding),
        "report_url": notices.finding("{{ .url }}", **about.finding),
        "dashboard_url": notices.dashboard("process", *about.variables),
    }


def kinds(*names: str) -> str:
    return f'pagestall_finding{{kind{"=~" if names[1:] else "="}"{"|".join(names)}"}}'


def reasons(matchers: str) -> str:
    return f"max without (reason) (pagestall_finding_reason{{{matchers}}})"


def lasting(finding: str, minutes: int) -> str:
    """Holds while `finding` does, once it has for `minutes` of the last hour, however broken up."""
    steps = minutes * 60 // STEP_SECONDS
    return f"{finding} > 0 and count_over_time({finding}[1h:{STEP_SECONDS}s]) > {steps}"


# One alert spans the pauses between bursts.
THROUGH_PAUSES = {"keep_firing_for": "10m"}


def stall(
    name: str,
    severity: str,
    minutes: int,
    finding: str,
    summary: str,
    what: str,
    about: About = PROCESS,
) -> Rule:
    expr = lasting(finding, minutes)
    return alert(name, severity, expr, THROUGH_PAUSES, **told(about, summary, what))


def ending(name: str, severity: str, matcher: str, summary: str, what: str) -> Rule:
    expr = f"time() - pagestall_killed_timestamp_seconds{{{matcher}}} < 600"
    return alert(name, severity, expr, {}, **told(ENDED, summary, what))


def page_cache() -> list[Rule]:
    thrash = kinds("page_cache_thrash")
    inserts = f"sum by ({CGROUP}) (rate(pagestall_page_cache_inserted_bytes_total[5m]))"
    fit = "max without (limited_by, at_least) (pagestall_cgroup_memory_fit_bytes)"
    readahead = reasons('reason=~"readahead|no_readahead"')
    return [
        stall(
            "PageCacheThrash",
            "critical",
            2,
            thrash,
            "A process's page cache is thrashing.",
            "keeps refaulting (rereading pages that were just evicted).",
        ),
        alert(
            "CacheHeadroomLow",
            "warning",
            "pagestall_cgroup_cache_room_per_thread_bytes < 8 * 2^20 "
            f"and on ({CGROUP}) {inserts} > 2^20",
            {"for": "10m"},
            summary="A cgroup that reads files has little memory left for the page cache.",
            description=notices.CGROUP
            + " has {{ $value | humanize1024 }}B left for the page cache per busy thread.",
            report_url=notices.recent_report(),
            dashboard_url=notices.dashboard("process", "instance", "cgroup"),
        ),
        alert(
            "MemoryTooSmall",
            "info",
            f"1.1 * {fit} and on ({CGROUP}) ({lasting(thrash, 5)})",
            THROUGH_PAUSES,
            **told(
                THRASHING_CGROUP,
                "More memory would end a thrash.",
                "needs a limit of about {{ $value | humanize1024 }}B.",
            ),
        ),
        stall(
            "NoisyNeighbour",
            "warning",
            5,
            'pagestall_finding_culprit{kind="noisy_neighbour"}',
            "A process is evicting another's pages from the page cache.",
            "evicts the pages of others.",
            CULPRIT,
        ),
        stall(
            "WastedReads",
            "warning",
            10,
            f"({kinds('read_amplification')} or {readahead})",
            "Readahead does not suit a process's reads.",
            "reads far more than it uses, or far too little at a time.",
        ),
    ]


def memory() -> list[Rule]:
    return [
        stall(
            "MemoryThrottled",
            "warning",
            5,
            kinds("memory_throttled"),
            "A process is throttled for exceeding memory.high.",
            "is being throttled because its cgroup is over memory.high.",
        ),
        stall(
            "Swapping",
            "warning",
            5,
            reasons('reason="swap"'),
            "A process waits for swap.",
            "keeps reading its own memory back from swap.",
        ),
        stall(
            "FaultStorm",
            "warning",
            10,
            kinds("page_cache_contention", "file_fault_storm", "anon_fault_storm"),
            "Page faults take much of a process's CPU time.",
            "spends much of its CPU time on page faults.",
        ),
        stall(
            "FaultConvoy",
            "warning",
            5,
            kinds("fault_convoy", "mmap_lock_contention"),
            "Threads queue up behind page faults.",
            "waits for a lock whose holder is in a page fault.",
        ),
        stall(
            "WastedCpu",
            "warning",
            10,
            kinds("garbage_collection", "spill", "engine_cache_misses"),
            "An engine spends its time making up for too little memory.",
            "is busy making up for too little memory.",
        ),
    ]


def storage() -> list[Rule]:
    return [
        stall(
            "DiskBound",
            "warning",
            15,
            reasons('kind="disk_bound", reason!="device"'),
            "A process waits for storage, for a reason other than the device's speed.",
            "waits for storage.",
        ),
        stall(
            "DirtyThrottling",
            "warning",
            10,
            kinds("dirty_throttling"),
            "A process writes faster than the disk can keep up.",
            "is throttled for dirtying too many pages.",
        ),
        stall(
            "WriteStall",
            "warning",
            5,
            kinds("write_stall"),
            "An engine is stalling its own writes.",
            "delays writes until its flushes or compactions catch up.",
        ),
        stall(
            "ExecutorStall",
            "warning",
            5,
            kinds("executor_stall"),
            "An async runtime's workers block on storage.",
            "has workers blocked in disk I/O or page faults.",
        ),
    ]


def waits() -> list[Rule]:
    return [
        stall(
            "CpuStarved",
            "info",
            15,
            kinds("cpu_starved"),
            "A process waits for a CPU.",
            "spends much of its time in the run queue.",
        ),
        stall(
            "LockContention",
            "warning",
            10,
            kinds("lock_contention"),
            "Threads wait for a lock.",
            "waits for a lock.",
        ),
        stall(
            "BlockedOutput",
            "warning",
            10,
            kinds("blocked_output"),
            "A process is blocked because its output is not being read.",
            "waits for space in a pipe or a socket.",
        ),
        stall(
            "Paused",
            "warning",
            5,
            kinds("paused"),
            "A process is frozen, stopped or held up by its forks.",
            "is paused.",
        ),
        stall(
            "SlowRequests",
            "warning",
            2,
            kinds("slow_requests", "slow_dependency"),
            "Requests take far longer than usual.",
            "serves or makes requests that take far longer than usual.",
        ),
    ]


def endings() -> list[Rule]:
    return [
        ending("Killed", "critical", 'reason!="restarted"', "A process was killed.", "was killed."),
        ending(
            "Restarted",
            "info",
            'reason="restarted"',
            "A server was restarted.",
            "ended and was started again.",
        ),
    ]


def daemon() -> list[Rule]:
    def fault(name: str, severity: str, wait: str, expr: str, summary: str, what: str) -> Rule:
        return alert(
            name,
            severity,
            expr,
            {"for": wait},
            summary=summary,
            description="{{ $labels.instance }} " + what,
            dashboard_url=notices.dashboard("fleet", "instance"),
        )

    overflow = f'pagestall_thread_seconds_total{{name="(overflow group)", {WORKING}}}'
    return [
        fault(
            "Down",
            "warning",
            "5m",
            'up{job=~".*pagestall.*"} == 0',
            "A pagestall daemon cannot be scraped.",
            "serves no metrics, so no other alert covers it.",
        ),
        fault(
            "LosingEvents",
            "warning",
            "15m",
            'rate(pagestall_lost_events_total{kind!~"recursion|switches"}[5m]) > 1',
            "A pagestall daemon is losing events.",
            "loses {{ $labels.kind }} events, so its figures are too low.",
        ),
        fault(
            "NotRecording",
            "warning",
            "10m",
            "rate(pagestall_record_dropped_ticks_total[5m]) > 0",
            "A pagestall daemon cannot write its record.",
            "drops windows, so there will be no report on this time.",
        ),
        fault(
            "ProfilesFail",
            "warning",
            "0m",
            "increase(pagestall_record_failed_looks_total[30m]) > 2",
            "A pagestall daemon's triggered profiles fail.",
            "will report its incidents without files and functions.",
        ),
        fault(
            "OverflowBusy",
            "info",
            "30m",
            f"sum by ({HOST}) (rate({overflow}[5m])) > 1",
            "Busy processes have no series of their own.",
            "has {{ $value | humanize }} active threads, not counting futex waits, in the "
            "overflow group.",
        ),
        # Hosts share their kernel's settings, so this is one fault of the fleet.
        alert(
            "NoCpuSplit",
            "warning",
            f'count by (job) (max by ({HOST}) (pagestall_hook_up{{hook="sample"}}) == 0)',
            {"for": "10m"},
            summary="pagestall cannot sample the CPUs.",
            description="Fault storms and page-cache contention cannot be seen on {{ $value }} of "
            "the hosts.",
            dashboard_url=notices.dashboard("fleet", "job"),
        ),
    ]


def build() -> list[dict[str, object]]:
    stalls = [*page_cache(), *memory(), *storage(), *waits(), *endings()]
    return [
        {"name": "pagestall-stalls", "interval": f"{STEP_SECONDS}s", "rules": stalls},
        {"name": "pagestall-daemon", "rules": daemon()},
    ]
