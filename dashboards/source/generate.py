"""Writes the dashboards and the rules: beside this directory, or into the directory given."""

import json
import math
import sys
from pathlib import Path

import ab
import alerts
import fleet
import process
import rules
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder


def main() -> None:
    directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    for name, build in {"fleet": fleet.build, "process": process.build, "ab": ab.build}.items():
        text = json.dumps(build().build(), cls=JSONEncoder, indent=2, sort_keys=True)
        (directory / f"{name}.json").write_text(text + "\n")
    for name, groups in {"alerts": alerts.build(), "rules": rules.build()}.items():
        heading = f"# Generated from source/{name}.py. See docs/dashboards.md.\n"
        text = yaml.safe_dump({"groups": groups}, sort_keys=False, width=math.inf)
        (directory / f"{name}.yaml").write_text(heading + text)


if __name__ == "__main__":
    main()
