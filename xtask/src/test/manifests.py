"""Validates Kubernetes manifests strictly. A kind that has no schema is an error."""

import sys
from pathlib import Path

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


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        for resource in yaml.safe_load_all(path.read_text()):
            if resource["kind"] == "PodMonitor":
                validate_pod_monitor(resource)
            else:
                for version in (OLDEST_KUBERNETES, latest_version()):
                    validate(resource, version, strict=True)
            print(f"{path.name}: the {resource['kind']} is valid")


if __name__ == "__main__":
    main()
