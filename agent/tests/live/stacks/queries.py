"""Runs one engine's queries until its standard input ends."""

import os
import select
import sys
from collections.abc import Callable

import numpy as np
import pyarrow as pa


def query(engine: str, table: pa.Table) -> Callable[[], object]:
    if engine == "duckdb":
        import duckdb

        connection = duckdb.connect(config={"threads": 4})
        connection.register("t", table)
        sql = "select k, sum(v), median(v) from t group by k order by 2 limit 5"
        return lambda: connection.execute(sql).fetchall()
    if engine == "polars":
        import polars as pl

        frame = pl.DataFrame(table).lazy()
        return lambda: frame.group_by("k").agg(pl.col("v").sum()).sort("v").collect()
    return lambda: table.group_by("k").aggregate([("v", "sum")]).sort_by("v_sum")


def main() -> None:
    random = np.random.default_rng(1)
    rows = 2_000_000
    table = pa.table({"k": random.integers(0, 100_000, rows), "v": random.random(rows)})
    run = query(sys.argv[1], table)
    run()
    print("ready", os.getpid(), flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        run()


if __name__ == "__main__":
    main()
