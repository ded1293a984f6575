"""Writes sample files into the directory named by the first argument.

`good/` has Arrow IPC files as pyarrow and Polars write them, `odd/` has those that arrow's own
reader refuses or that are hard to name, `parquet/` has one table in many ways, and `other/` has
lookalikes.
"""

import datetime
import decimal
import json
import sys
import warnings
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow import compute, feather, parquet


def numbers(rows: int) -> pa.Table:
    """Columns to sum, and one that cannot be."""
    return pa.table(
        {
            "id": pa.array(range(rows), pa.int64()),
            "small": pa.array(
                [None if i % 7 == 0 else i % 200 - 150 for i in range(rows)], pa.int16()
            ),
            "wraps": pa.array([2**64 - 1 - i for i in range(rows)], pa.uint64()),
            "unit price": pa.array([None if i % 5 == 0 else i / 4 for i in range(rows)]),
            "name": [None if i % 3 == 0 else f"name {i} " * (i % 4) for i in range(rows)],
        }
    )


def every_type() -> pa.Table:
    """Four rows of each kind of layout."""
    ints = [1, None, 3, 4]
    texts = ["a", None, "a string too long to be inlined in a view", "a"]
    lists = [[1], None, [], [2, None]]
    tags = pa.array([0, 1, 1, 0], pa.int8())
    both = [pa.array(ints), pa.array(texts)]
    flat = [
        pa.int8(),
        pa.uint32(),
        pa.float64(),
        pa.date32(),
        pa.timestamp("us", "UTC"),
        pa.duration("s"),
    ]
    strings = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary_view()]
    nested = [
        make(pa.int32()) for make in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
    ]
    arrays = [
        *(pa.array(ints, kind) for kind in flat),
        *(pa.array(texts, kind) for kind in strings),
        *(pa.array(lists, kind) for kind in nested),
        pa.nulls(4),
        pa.array([True, None, False, True]),
        pa.array([b"abc", None, b"def", b"ghi"], pa.binary(3)),
        pa.array([decimal.Decimal("1.5")] * 4, pa.decimal128(9, 2)),
        pa.array([decimal.Decimal("1.5")] * 4, pa.decimal256(50, 2)),
        pa.array([(1, 2, 3)] * 4, pa.month_day_nano_interval()),
        pa.array([[1, 2], None, [3, 4], [5, None]], pa.list_(pa.int16(), 2)),
        pa.array([{"a": 1, "b": "x"}, None, {"a": None}, {"b": "y"}]),
        pa.array([[("k", 1)], None, [], [("l", None)]], pa.map_(pa.string(), pa.int32())),
        pa.array(texts).dictionary_encode(),
        pa.array([["x"], None, [], ["y", "x"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))),
        pa.UnionArray.from_sparse(tags, both),
        pa.UnionArray.from_dense(tags, pa.array([0, 0, 2, 3], pa.int32()), both),
        compute.run_end_encode(pa.array([7, 7, None, 8])),
    ]
    return pa.table(arrays, names=[f"f{i}" for i in range(len(arrays))])


def write(path: Path, tables: list[pa.Table], **options: object) -> None:
    """Writes each table as one batch."""
    with pa.ipc.new_file(
        path, tables[0].schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as writer:
        for table in tables:
            writer.write_table(table)


def totals(column: pa.ChunkedArray) -> dict[str, float | str]:
    """What `read` should report."""
    if pa.types.is_string(column.type):
        return {"nulls": column.null_count}
    total = sum(column.drop_null().to_pylist())
    if total >= 2**64:
        return {"nulls": column.null_count, "sum": float(total), "exact_sum": str(total)}
    return {"nulls": column.null_count, "sum": total}


def write_odd(odd: Path) -> None:
    """In each, the column `id` adds up to 6."""
    huge = pl.Series([1, None, 2**100], dtype=pl.Int128)
    frame = pl.DataFrame({"huge": huge, "nested": huge.reshape((3, 1)), "id": [1, 2, 3]})
    frame.write_ipc(odd / "int128")
    strict = pa.field("id", pa.int64(), nullable=False)
    lists = pa.array([[1], [None], [], []], pa.list_(strict))
    schema = pa.schema([strict, ("lists", lists.type)])
    write(odd / "nulls", [pa.Table.from_arrays([pa.array([1, None, 2, 3]), lists], schema=schema)])
    write(odd / "repeats", [pa.table([[6], [7], [8]], names=["id", "id", "id#2"])])
    names = ["id", *(f"measure_{i}" for i in range(3000))]
    write(odd / "wide", [pa.table([[6]] * len(names), names=names)])


def write_parquet(root: Path, table: pa.Table) -> None:
    """With the bytes that each column takes in the uncompressed one."""
    folder = root / "parquet"
    folder.mkdir()
    for codec in ("none", "snappy", "gzip", "brotli", "lz4", "zstd"):
        parquet.write_table(table, folder / codec, compression=codec, row_group_size=20_000)
    parquet.write_table(table, folder / "pages-v2", data_page_version="2.0", write_page_index=True)
    parquet.write_table(table, folder / "plain", use_dictionary=False, store_schema=False)
    pl.DataFrame(table).write_parquet(folder / "polars")
    metadata = parquet.read_metadata(folder / "none")
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    sizes = {
        name: sum(group.column(i).total_compressed_size for group in groups)
        for i, name in enumerate(table.column_names)
    }
    (root / "parquet.json").write_text(json.dumps(sizes))


def main(root: Path) -> None:
    """Writes them all."""
    good, other, odd = root / "good", root / "other", root / "odd"
    for folder in (good, other, odd):
        folder.mkdir()
    write_odd(odd)
    table = numbers(70_000)
    feather.write_feather(table, good / "numbers-feather")
    write(
        good / "numbers-pyarrow",
        [table.slice(0, 30_000), table.slice(30_000, 0), table.slice(30_000)],
    )
    pl.DataFrame(table).write_ipc(good / "numbers-polars")
    write_parquet(root, table)
    expected = {name: totals(table[name]) for name in table.column_names}
    (root / "numbers.json").write_text(json.dumps(expected))

    for codec in (None, "lz4", "zstd"):
        write(good / f"types-{codec}", [every_type()] * 2, compression=codec)
    write(good / "types-legacy", [every_type()], use_legacy_format=True)
    growing = [
        pa.table({"d": pa.array(list(text)).dictionary_encode()}) for text in ("ab", "abc", "abcd")
    ]
    write(good / "deltas", growing, emit_dictionary_deltas=True)
    write(good / "no-columns", [pa.table({})])
    frame = pl.DataFrame(
        {
            "kind": pl.Series(["a", None, "b"], dtype=pl.Categorical),
            "day": [datetime.date(2020, 1, 1), None, None],
            "nested": [[{"x": "a string too long to be inlined"}], [], None],
            "nothing": [None, None, None],
        }
    )
    frame.write_ipc(good / "types-polars")
    frame.write_ipc(good / "types-polars-zstd", compression="zstd")

    small = numbers(10)
    parquet.write_table(small, other / "parquet")
    with warnings.catch_warnings(action="ignore"):
        feather.write_feather(small, other / "feather-v1", version=1)
    with pa.ipc.new_stream(other / "stream", small.schema) as writer:
        writer.write_table(small)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
