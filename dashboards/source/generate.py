"""Writes the dashboards' JSON: beside this directory, or into the directory given."""

import json
import sys
from pathlib import Path

import ab
import fleet
import process
from grafana_foundation_sdk.cog.encoder import JSONEncoder


def main() -> None:
    directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    for name, build in {"fleet": fleet.build, "process": process.build, "ab": ab.build}.items():
        text = json.dumps(build().build(), cls=JSONEncoder, indent=2, sort_keys=True)
        (directory / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
