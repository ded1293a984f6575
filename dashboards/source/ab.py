"""The A/B dashboard, which follows `pagestall ab --toggle` live."""

from grafana_foundation_sdk.builders import dashboard
from parts import Panel, Scope, board, budget, coloured, graph, stack
from promql import WORKING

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
            "Active threads",
            "Which side is running: its active threads, not counting futex waits.",
            "short",
            BOTH.time(WORKING, by="name"),
        ),
        versus(
            "Disk reads",
            "Bytes read from the drive. Under mmap they include unused readahead, so take "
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
            "Direct I/O bypasses the page cache.",
            "binBps",
            rate("page_cache_inserted_bytes_total"),
        ),
        versus(
            "Refaults",
            "Bytes reread after their eviction, which is the measure of thrash.",
            "binBps",
            rate("page_cache_refault_bytes_total"),
        ),
        versus("Page faults", "Major and minor faults.", "ops", rate("page_faults_total")),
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
            "The mean number of busy CPUs, by the code that ran. It is sampled.",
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
            "Thread seconds lost per second, by kind of finding. Findings cover the last 10 to "
            "15 seconds.",
            "short",
            (BOTH.findings("name, kind"), "{{name}} {{kind}}"),
        ),
    ]


def build() -> dashboard.Dashboard:
    about = "mmap against io_uring with O_DIRECT, while `pagestall ab --toggle 30s` runs."
    rows = {"Comparison": flip(), "Why": why()}
    return board("ab", "A/B", about, rows).time("now-10m", "now").refresh("5s")
