"""Writes 200,000 batches of ten rows to the Arrow file named by the first argument."""

import sys

import pyarrow as pa


def main(path: str) -> None:
    """Writes it."""
    values = pa.array(range(2_000_000))
    table = pa.table(dict.fromkeys("abcd", values))
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=10)


if __name__ == "__main__":
    main(sys.argv[1])
