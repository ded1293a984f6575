"""The table of findings, and the marks that they leave on graphs."""

from grafana_foundation_sdk.builders import common, dashboard, table
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from parts import DATASOURCE, Panel, Scope, process_link, targets
from promql import GROUP, joined, placed, rewritten, total

FINDING = f"{GROUP}, kind"
# Each column's field, heading and width. The rest of the row is shared among those without one.
COLUMNS = [
    ("instance", "Host", 110),
    ("place", "Pod or cgroup", None),
    ("name", "Process", 115),
    ("what", "Finding", 215),
    ("subject", "Subject", None),
    ("culprit", "Culprit", None),
    ("Value", "Threads lost", 125),
    ("url", "Report", 80),
]
ENDED = -1


def rows(scope: Scope) -> str:
    info = scope.series("finding_info")
    lost = total(scope.series("finding_lost_threads"), FINDING)
    found = placed(f"{lost} * on ({FINDING}) group_right () {info} or {ENDED} * {info}", "cgroup")
    found = rewritten(joined(found, "what", ": ", "kind", "reason"), "what", "(.*): ", "$1")
    found = joined(found, "culprit", "/", "culprit_namespace", "culprit_pod", "culprit")
    found = rewritten(found, "culprit", "([^/]+/[^/]+)/(.*)", "$2 in $1")
    found = rewritten(found, "culprit", "//(.*)", "$1")
    labels = ", ".join(field for field, _, _ in COLUMNS if field != "Value")
    return f"max by (cgroup, {labels}) ({found})"


def listing(scope: Scope, height: int) -> Panel:
    [query] = targets([(rows(scope), "")])
    order = {field: index for index, (field, _, _) in enumerate(COLUMNS)}
    panel = (
        table.Panel()
        .title("Findings")
        .description(
            "Current findings, the costliest first, and then those that ended in the last 15 "
            "minutes. Threads lost is the thread seconds that a finding costs each second."
        )
        .datasource(DATASOURCE)
        .with_target(query.instant().format(PromQueryFormat.TABLE))
        .unit("short")
        .span(24)
        .height(height)
        .with_transformation(
            model.DataTransformerConfig("organize", options={"indexByName": order})
        )
        .sort_by([common.TableSortByFieldState().display_name("Threads lost").desc(True)])
    )
    ended = {"type": "value", "options": {str(ENDED): {"text": "ended"}}}
    opens = {"type": "regex", "options": {"pattern": ".+", "result": {"text": "Open"}}}
    why = process_link("__data.fields", "instance", "name", "cgroup")
    # Without `raw`, Grafana would encode the address a second time.
    report = {"title": "The report", "url": "${__value.raw:raw}", "targetBlank": True}
    special: dict[str, dict[str, object]] = {
        "name": {"links": [{"title": "Why?", "url": why}]},
        "Value": {"decimals": 1, "mappings": [ended]},
        "url": {"links": [report], "mappings": [opens]},
    }
    for field, heading, width in COLUMNS:
        # What has no width of its own may be cut short, and can then be opened.
        size = {"custom.width": width} if width else {"custom.inspect": True}
        settings = {"displayName": heading, **size, **special.get(field, {})}
        values = [model.DynamicConfigValue(*it) for it in settings.items()]
        panel.override_by_name(field, values)
    for field in ("Time", "cgroup"):
        panel.override_by_name(field, [model.DynamicConfigValue("custom.hidden", True)])
    return panel


class Marks(model.AnnotationQuery):
    """An annotation with the Prometheus data source's own options, which the SDK lacks."""

    def to_json(self) -> dict[str, object]:
        # Grafana shows a title as HTML and tags as text, so names from outside are tags.
        tags = "instance,namespace,pod,name"
        return super().to_json() | {"step": "30s", "titleFormat": "{{kind}}", "tagKeys": tags}


def marks(board: dashboard.Dashboard, scope: Scope, among: str = "") -> dashboard.Dashboard:
    """Marks where each finding began; with `among`, only for the groups that it has."""
    info = scope.series("finding_info")
    began = f"{info} unless on ({FINDING}) {info} offset $__interval"
    if among:
        began = f"({began}) and on ({GROUP}) {among}"
    annotation = Marks("Incidents", DATASOURCE, icon_color="red", expr=began)
    board.build().annotations = model.AnnotationContainer([annotation])
    return board
