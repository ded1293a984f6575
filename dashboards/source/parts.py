"""The queries, panels and variables that the dashboards are made of."""

from collections.abc import Sequence

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from promql import joined, total

DATASOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
HOSTS = 'job=~"$job", instance=~"$instance"'

# One colour for a cause in every panel.
COLOURS = {
    "on_cpu": "green",
    "run_queue": "yellow",
    "file_fault": "red",
    "anon_fault": "orange",
    "mmap_lock": "dark-purple",
    "reclaim": "dark-red",
    "disk_io": "blue",
    "dirty_throttle": "dark-orange",
    "io_uring": "super-light-blue",
    "kernel_lock": "light-purple",
    "other": "gray",
    "ab-mmap": "orange",
    "ab-uring": "blue",
}

Query = tuple[str, str]
"""An expression and its legend."""
Panel = Builder[model.Panel]


class Scope:
    """Writes PromQL for the series that some label matchers select."""

    def __init__(self, *matchers: str) -> None:
        self.matchers = (HOSTS, *matchers)

    def series(self, metric: str, *where: str) -> str:
        return f"pagestall_{metric}{{{', '.join((*self.matchers, *where))}}}"

    def rate(self, metric: str, *where: str, by: str = "") -> str:
        return total(f"rate({self.series(metric, *where)}[$__rate_interval])", by)

    def time(self, *where: str, by: str = "") -> str:
        return self.rate("thread_seconds_total", *where, by=by)

    def quantile(self, q: float, metric: str, by: str = "") -> str:
        buckets = self.rate(f"{metric}_bucket", by=f"{by}, le" if by else "le")
        return f"histogram_quantile({q}, {buckets})"

    def findings(self, by: str) -> str:
        lost = total(self.series("finding_lost_threads"), by)
        return f'{lost} or on () label_replace({ZERO}, "kind", "no finding", "", "")'

    def reasons(self) -> tuple[str, str]:
        groups = total(self.series("finding_reason"), "kind, reason")
        named = joined(groups, "why", ": ", "kind", "reason")
        return f'{named} or on () label_replace({ZERO}, "why", "no reason", "", "")', "{{why}}"


ALL = Scope()
# Zero while a daemon answers, so that "nothing happened" does not look like "no data".
ZERO = f"0 * count({ALL.series('build_info')})"


def process_link(source: str, *variables: str) -> str:
    """The process dashboard's address, with each variable set from its namesake in `source`."""
    chosen = "".join(f"&var-{it}=${{{source}.{it}:percentencode}}" for it in variables)
    return "/d/pagestall-process?${datasource:queryparam}&${__url_time_range}" + chosen


def targets(queries: Sequence[Query]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery()
        .datasource(DATASOURCE)
        .ref_id(chr(ord("A") + index))
        .expr(expression)
        .legend_format(legend)
        .range()
        for index, (expression, legend) in enumerate(queries)
    ]


def graph(title: str, about: str, unit: str, *queries: Query, width: int = 8) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True)
    tooltip = common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI)
    return (
        timeseries.Panel()
        .title(title)
        .description(about)
        .datasource(DATASOURCE)
        .targets([*targets(queries)])
        .unit(unit)
        .min(0)
        .span(width)
        .height(8)
        .fill_opacity(10)
        .show_points(styles.VisibilityMode.NEVER)
        .legend(legend.display_mode(styles.LegendDisplayMode.LIST))
        .tooltip(tooltip.sort(styles.SortOrder.DESCENDING))
    )


def stack(title: str, about: str, unit: str, *queries: Query, width: int = 8) -> timeseries.Panel:
    stacking = common.StackingConfig().mode(styles.StackingMode.NORMAL)
    return graph(title, about, unit, *queries, width=width).stacking(stacking).fill_opacity(70)


def coloured(panel: timeseries.Panel, legends: Sequence[str]) -> timeseries.Panel:
    for legend in legends:
        colour = {"mode": "fixed", "fixedColor": COLOURS[legend]}
        panel.override_by_name(legend, [model.DynamicConfigValue("color", colour)])
    return panel


def budget(title: str, about: str, expression: str) -> timeseries.Panel:
    panel = stack(title, about, "short", (expression, "{{cause}}"), width=12)
    causes = [name for name in COLOURS if not name.startswith("ab-")]
    return coloured(panel.axis_label("threads"), causes)


def figure(title: str, about: str, unit: str, expression: str, warn: float | None) -> stat.Panel:
    """One number, which turns orange from `warn` on."""
    steps = [model.Threshold(color="green")]
    if warn is not None:
        steps.append(model.Threshold(value=warn, color="orange"))
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .datasource(DATASOURCE)
        .targets([it.instant() for it in targets([(expression, title)])])
        .unit(unit)
        .span(6)
        .height(3)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def variable(name: str, series: str, everything: str = ".+") -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        # The SDK would give all variables one id, and Grafana keeps them by id.
        .id(name)
        .label(name.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(everything)
        .current(model.VariableOption(selected=True, text=["All"], value=["$__all"]))
    )


def board(uid: str, title: str, about: str, rows: dict[str, list[Panel]]) -> dashboard.Dashboard:
    siblings = dashboard.DashboardLink("pagestall").type(model.DashboardLinkType.DASHBOARDS)
    result = (
        dashboard.Dashboard(f"pagestall / {title}")
        .uid(f"pagestall-{uid}")
        .description(about)
        .tags(["pagestall"])
        .readonly()
        .refresh("30s")
        .time("now-1h", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(siblings.tags(["pagestall"]).include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource")
            .id("datasource")
            .label("Data source")
            .type("prometheus")
        )
        .with_variable(variable("job", "pagestall_build_info"))
        .with_variable(variable("instance", 'pagestall_build_info{job=~"$job"}'))
    )
    for row, panels in rows.items():
        result.with_row(dashboard.Row(row))
        for panel in panels:
            result.with_panel(panel)
    for number, built in enumerate(result.build().panels or [], start=1):
        built.id_val = number
    return result
