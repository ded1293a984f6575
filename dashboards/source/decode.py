"""Checks dashboards against Grafana's schema, as its Foundation SDK has it.

The SDK's decoder drops what it does not know and takes any value for what it does. So a file must
come out of it unchanged, and each decoded field must be of the type that the SDK declares.
"""

import enum
import json
import sys
import types
import typing
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.models.dashboard import Dashboard, DataTransformerConfig, Panel

# The data source defines these, and the schema leaves them out.
PROMETHEUS_ANNOTATION_OPTIONS = ("step", "tagKeys", "titleFormat")


def conforms(value: object, declared: object) -> bool:
    origin, arguments = typing.get_origin(declared), typing.get_args(declared)
    if origin in (typing.Union, types.UnionType):
        return any(conforms(value, choice) for choice in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(conforms(item, arguments[0]) for item in value)
    if isinstance(declared, enum.EnumType):
        return value in list(declared)
    if declared is float:
        return isinstance(value, int | float)
    kind = origin or declared
    return isinstance(kind, type) and isinstance(value, kind)


def faults(value: object, path: str) -> list[str]:
    if isinstance(value, list):
        return [fault for n, item in enumerate(value) for fault in faults(item, f"{path}[{n}]")]
    if isinstance(value, UnknownDataquery):
        return [f"{path}: not a query of a known data source"]
    if not hasattr(value, "to_json"):
        return []
    found = []
    if isinstance(value, Panel) and not hasattr(value.options, "to_json"):
        found.append(f"{path}: not a known type of panel")
    if isinstance(value, Panel) and value.transformations:
        # The SDK leaves these undecoded.
        value.transformations = [
            DataTransformerConfig.from_json(typing.cast(dict[str, object], it))
            for it in value.transformations
        ]
    for name, declared in typing.get_type_hints(type(value)).items():
        field = getattr(value, name)
        if not conforms(field, declared):
            found.append(f"{path}.{name}: not {declared}")
        found += faults(field, f"{path}.{name}")
    return found


def check(file: Path) -> list[str]:
    written = json.loads(file.read_text())
    for annotation in written["annotations"].get("list", []):
        for option in PROMETHEUS_ANNOTATION_OPTIONS:
            annotation.pop(option, None)
    decoded = Dashboard.from_json(written)
    found = faults(decoded, file.name)
    if json.loads(json.dumps(decoded, cls=JSONEncoder)) != written:
        found.append(f"{file.name}: does not survive decoding")
    return found


if __name__ == "__main__":
    register_default_plugins()
    problems = [problem for name in sys.argv[1:] for problem in check(Path(name))]
    sys.exit("\n".join(problems) or None)
