"""Validates Kubernetes manifests strictly. A kind that has no schema is an error."""

import re
import sys
from pathlib import Path
from typing import Any

import jsonschema
import yaml
from cloudcoil.models.prometheus_operator.v1 import PodMonitor
from kubernetes_validate.utils import latest_version, validate

OLDEST_KUBERNETES = "1.25"


def validate_pod_monitor(resource: object) -> None:
    """kubernetes-validate knows no custom resources; these models come from the operator's CRD."""
    schema = PodMonitor.model_json_schema()
    for definition in [schema, *schema["$defs"].values()]:
        if "properties" in definition:
            definition["additionalProperties"] = False
    jsonschema.validate(resource, schema)


def check_listener(daemon_set: dict[str, Any]) -> None:
    """An address without a host takes both families, so an IPv6-only pod can be scraped."""
    (container,) = daemon_set["spec"]["template"]["spec"]["containers"]
    variables = {variable["name"]: variable.get("value") for variable in container["env"]}
    (port,) = container["ports"]
    if variables["PAGESTALL_LISTEN"] != f":{port['containerPort']}":
        sys.exit(f"the DaemonSet listens on {variables['PAGESTALL_LISTEN']}, not on every address")


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        plain = path.read_text()
        with_tls = re.sub(r"(?m)^#tls ", "", plain)
        for resource in [*yaml.safe_load_all(plain), *yaml.safe_load_all(with_tls)]:
            if resource["kind"] == "PodMonitor":
                validate_pod_monitor(resource)
            else:
                for version in (OLDEST_KUBERNETES, latest_version()):
                    validate(resource, version, strict=True)
            if resource["kind"] == "DaemonSet":
                check_listener(resource)
            print(f"{path.name}: the {resource['kind']} is valid")


if __name__ == "__main__":
    main()
