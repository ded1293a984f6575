"""`pagestall ab --toggle`, live."""

from grafana_foundation_sdk.builders import dashboard
from parts import WORKING, Panel, Scope, board, budget, coloured, graph, stack

SIDES = ("ab-mmap", "ab-uring")
BOTH = Scope(f'name=~"{"|".join(SIDES)}"')


def versus(title: str, about: str, unit: str, expression: str) -> Panel:
    return coloured(graph(title, about, unit, (expression, "{{name}}")), SIDES)


def rate(metric: str, *where: str) -> str:
    return BOTH.rate(metric, *where, by="name")


def flip() -> list[Panel]:
    read = rate("block_io_bytes_total", 'direction="read"')
    cpu = BOTH.time('cause="on_cpu"', by="name")
    return [
        versus(
            "Working threads",
            "Which side is running: its threads that are not idle or parked.",
            "short",
            BOTH.time(WORKING, by="name"),
        ),
        versus(
            "Disk reads",
            "Bytes from the drive. Under mmap they include read-ahead that nobody uses, so take "
            "the useful throughput from the command's own output.",
            "binBps",
            read,
        ),
        versus(
            "CPU time per GB from disk",
            "Shown while a side reads at least 1 MB/s.",
            "s",
            f"1e9 * {cpu} / ({read} > 1e6)",
        ),
        versus(
            "Page cache inserts",
            "Direct I/O passes the cache by.",
            "binBps",
            rate("page_cache_inserted_bytes_total"),
        ),
        versus(
            "Read again",
            "Bytes inserted again after their eviction: the measure of thrash.",
            "binBps",
            rate("page_cache_refault_bytes_total"),
        ),
        versus("Page faults", "Major and minor.", "ops", rate("page_faults_total")),
    ]


def why() -> list[Panel]:
    about = "The mean number of threads in each state, without idle and futex waits."
    budgets: list[Panel] = [
        budget(f"Time budget: {side}", about, Scope(f'name="{side}"').time(WORKING, by="cause"))
        for side in SIDES
    ]
    return [
        *budgets,
        stack(
            "On CPU",
            "CPUs' worth of time by the code that ran, from samples.",
            "short",
            (BOTH.rate("on_cpu_seconds_total", by="code"), "{{code}}"),
        ),
        versus(
            "Block latency, p95",
            "Deeper queues and larger requests raise it, so more is not always worse.",
            "s",
            BOTH.quantile(0.95, "block_io_latency_seconds", by="name"),
        ),
        graph(
            "Findings",
            "Threads' worth of time that each kind of finding costs. Findings look back 10 to "
            "15 seconds.",
            "short",
            (BOTH.findings("name, kind"), "{{name}} {{kind}}"),
        ),
    ]


def build() -> dashboard.Dashboard:
    about = "mmap against io_uring with O_DIRECT, while `pagestall ab --toggle 30s` runs."
    rows = {"The flip": flip(), "Why": why()}
    return board("ab", "A/B", about, rows).time("now-10m", "now").refresh("5s")
