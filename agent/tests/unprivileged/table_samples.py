"""Writes one set of sample files: the first argument names the set, and the second the directory.

Unless a set says otherwise, the column `id` of each table counts its rows from 0.
"""

import base64
import decimal
import sys
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
from pyarrow import compute, dataset, parquet
from pyarrow.parquet import encryption


def with_ids(values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """A table with `values` as the column `v`."""
    return pa.table({"id": pa.arange(0, len(values)), "v": values})


def repeated(value: pa.Array, count: int) -> pa.ChunkedArray:
    """Takes no more memory than `value` does."""
    return pa.chunked_array([value] * count)


def write_ipc(table: pa.Table, path: Path) -> None:
    """Writes an Arrow IPC file."""
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def expanding(root: Path) -> None:
    """Small files whose column `v` takes 200 MB or more in one row group, named by their rows."""

    def write(name: str, values: pa.Array | pa.ChunkedArray, **options: object) -> None:
        path = root / f"{name}-{len(values)}"
        parquet.write_table(
            with_ids(values), path, compression="zstd", store_schema=False, **options
        )

    def picks(keys: list[int]) -> pa.Array:
        return pa.DictionaryArray.from_arrays(pa.array(keys, pa.int32()), ["x", "y" * 300_000])

    write("dictionary", picks([1] * 9000))
    # The mean length says nothing of these two.
    write("late", picks([0] * 40_000 + [1] * 700))
    offsets = pa.array([*range(30_000), *range(30_000, 30_701, 10)], pa.int32())
    write("nested", pa.ListArray.from_arrays(offsets, picks([0] * 30_000 + [1] * 700)))
    long = repeated(pa.array([b"y" * 300_000]), 700)
    write("plain", long, use_dictionary=False)
    write("delta", long, use_dictionary=False, column_encoding={"v": "DELTA_BYTE_ARRAY"})
    lists = pa.chunked_array([[None, [b"x"]] * 5000, *[pa.array([[None, b"y" * 300_000]])] * 700])
    encodings = {"v.list.element": "DELTA_BYTE_ARRAY"}
    write("v2", lists, use_dictionary=False, column_encoding=encodings, data_page_version="2.0")
    wide = pa.array([b"y" * 30_000], pa.binary(30_000))
    write("fixed", repeated(wide, 7000))
    # Null values take room too, and a run of them takes none in the file.
    row = pa.ListArray.from_arrays([0, 20_000], pa.nulls(20_000, pa.binary(100)))
    write("runs", pa.chunked_array([pa.array([[]] * 20_000, row.type), *[row] * 100]))
    # DuckDB does not record the size of strings after decoding.
    query = "SELECT range AS id, if(id < 3000, 'x', repeat('y', 300000)) AS v FROM range(3700)"
    duckdb.execute(f"COPY ({query}) TO ? (FORMAT parquet)", [str(root / "duckdb-3700")])


def checksums(root: Path) -> None:
    """Uncompressed pages with checksums, in which the value 0x1122334455667788 can be found."""
    table = with_ids(pa.array([0x1122334455667788, 1, 2]))
    for version in ("1.0", "2.0"):
        for name, use_dictionary in (("dictionary", True), ("data", False)):
            parquet.write_table(
                table,
                root / f"{name}-{version}",
                compression="none",
                data_page_version=version,
                use_dictionary=use_dictionary,
                write_page_checksum=True,
                write_statistics=False,
            )


class PlainKeys(encryption.KmsClient):  # type: ignore[misc]
    """Stores the keys as they are."""

    def wrap_key(self, key: bytes, _master: str) -> bytes:
        """Does not encrypt it."""
        return base64.b64encode(key)


def unusual(root: Path) -> None:
    """Valid files of 256 rows, whose `v` has one null (`readable/`) or is unsupported."""
    readable, refused = root / "readable", root / "refused"
    readable.mkdir()
    refused.mkdir()
    numbers = [None, *range(255)]
    words = pa.array(numbers).cast(pa.string())

    def write(name: str, values: pa.Array | pa.ChunkedArray, **options: object) -> None:
        parquet.write_table(with_ids(values), readable / name, **options)

    narrow = pa.dictionary(pa.int8(), pa.string())
    write("keys", pa.chunked_array([words.slice(at, 64).cast(narrow) for at in range(0, 256, 64)]))
    for kind in (pa.float16(), pa.bool_(), pa.decimal128(30, 2)):
        values = pa.array([1]).cast(kind)
        keys = pa.array([None, *[0] * 255], pa.int32())
        write(f"dictionary-{kind.id}", pa.DictionaryArray.from_arrays(keys, values))
    write("decimal", pa.array([None, *[decimal.Decimal(1)] * 255], pa.decimal256(76, 0)))
    write("int96", pa.array(numbers, pa.timestamp("s")), use_deprecated_int96_timestamps=True)
    write("pairs", pa.array([None, *[[1, 2]] * 255], pa.list_(pa.int8(), 2)))
    binary = with_ids(words).replace_schema_metadata({b"pickle": b"\x80\xff"})
    write_ipc(binary, readable / "metadata.arrow")
    parquet.write_table(binary, readable / "metadata")
    write_ipc(with_ids(compute.run_end_encode(words)), readable / "runs.arrow")
    strict = pa.field("item", pa.int64(), nullable=False)
    write_ipc(
        with_ids(pa.array([None, *[[None]] * 255], pa.list_(strict))), readable / "list.arrow"
    )
    structs = pa.StructArray.from_arrays(
        [pa.nulls(256, pa.int64())], fields=[strict], mask=words.is_null()
    )
    write_ipc(with_ids(structs), readable / "struct.arrow")

    huge = pl.Series(numbers, dtype=pl.Int128)
    for name, column in (("int128", huge), ("int128-nested", huge.reshape((256, 1)))):
        pl.DataFrame({"v": column, "id": range(256)}).write_parquet(refused / name)
    factory = encryption.CryptoFactory(lambda _: PlainKeys())
    secret = encryption.EncryptionConfiguration(
        "footer", column_keys={"key": ["v"]}, plaintext_footer=True, double_wrapping=False
    )
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), secret)
    parquet.write_table(with_ids(words), refused / "encrypted", encryption_properties=properties)
    # Changes the codec of `v`, which follows its name in the footer, from Snappy to LZO.
    parquet.write_table(with_ids(words), refused / "lzo", compression="snappy")
    content = (refused / "lzo").read_bytes()
    (refused / "lzo").write_bytes(content.replace(b"\x01v\x15\x02", b"\x01v\x15\x06"))


def partitioned(root: Path) -> None:
    """A table of 600 rows, partitioned by `day` and `_kind` by each writer."""
    ids = range(600)
    table = pa.table({"id": ids, "day": [i % 3 for i in ids], "_kind": [i % 2 for i in ids]})
    keys = ["day", "_kind"]
    for kind in ("parquet", "ipc"):
        dataset.write_dataset(
            table, root / kind, format=kind, partitioning=keys, partitioning_flavor="hive"
        )
    duckdb.from_arrow(table).write_parquet(str(root / "duckdb"), partition_by=keys)
    pl.DataFrame(table).write_parquet(root / "polars", partition_by=keys)


if __name__ == "__main__":
    sets = {it.__name__: it for it in (expanding, checksums, unusual, partitioned)}
    sets[sys.argv[1]](Path(sys.argv[2]))
