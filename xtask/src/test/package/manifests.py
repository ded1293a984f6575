"""Validates Kubernetes manifests strictly. A kind that has no schema is an error."""

import re
import sys
from pathlib import Path
from typing import Any

import jsonschema
import yaml
from cloudcoil.models.prometheus_operator.v1 import PodMonitor, PrometheusRule
from kubernetes_validate.utils import latest_version, validate

OLDEST_KUBERNETES = "1.25"
OPERATOR_SCHEMAS = {
    "PodMonitor": PodMonitor.model_json_schema(),
    "PrometheusRule": PrometheusRule.model_json_schema(),
}


def validate_custom(resource: dict[str, Any]) -> None:
    """kubernetes-validate knows no custom resources; these models come from the operator's CRD."""
    schema = OPERATOR_SCHEMAS[resource["kind"]]
    for definition in [schema, *schema["$defs"].values()]:
        if "properties" in definition:
            definition["additionalProperties"] = False
    # Not jsonschema.validate, which refuses a pattern in the syntax of Go that no rule here meets.
    jsonschema.Draft202012Validator(schema).validate(resource)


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
        for resource in (it for text in {plain, with_tls} for it in yaml.safe_load_all(text)):
            if resource["kind"] in OPERATOR_SCHEMAS:
                validate_custom(resource)
            else:
                for version in (OLDEST_KUBERNETES, latest_version()):
                    validate(resource, version, strict=True)
            if resource["kind"] == "DaemonSet":
                check_listener(resource)
            print(f"{path.name}: the {resource['kind']} is valid")


if __name__ == "__main__":
    main()
