"""A small query engine: pyarrow sums columns of Arrow files through memory_map.

arrow_scan.py generate DIR
arrow_scan.py scan DIR/*.arrow --cold     # from the disk
arrow_scan.py scan DIR/*.arrow            # again, from the page cache
"""

import argparse
import itertools
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

COLUMNS = [f"c{number}" for number in range(16)]
WANTED = COLUMNS[::3]
BATCH_ROWS = 32768
BATCH_MIB = BATCH_ROWS * len(COLUMNS) * 8 >> 20


def generate(directory: Path, files: int, mib: int) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    column = pa.array(range(BATCH_ROWS), pa.int64())
    batch = pa.record_batch([column] * len(COLUMNS), names=COLUMNS)
    for number in range(files):
        path = directory / f"part-{number}.arrow"
        with pa.ipc.new_file(str(path), batch.schema) as writer:
            for _ in range(mib // BATCH_MIB):
                writer.write_batch(batch)
        chill(path)


def chill(path: Path) -> None:
    """Drops one file from the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def total(batch: pa.RecordBatch) -> int:
    return sum(pc.sum(batch.column(name)).as_py() for name in WANTED)


def query(pool: ThreadPoolExecutor, path: Path) -> int:
    with pa.memory_map(str(path)) as source:
        reader = pa.ipc.open_file(source)
        batches = map(reader.get_batch, range(reader.num_record_batches))
        return sum(pool.map(total, batches))


def warm_up(pool: ThreadPoolExecutor, threads: int) -> None:
    """Starts every thread and has it take its private memory."""
    batch = pa.record_batch([pa.array([1])] * len(WANTED), names=WANTED)
    all_started = threading.Barrier(threads)
    list(pool.map(lambda _: all_started.wait() + total(batch), range(threads)))


def scan(options: argparse.Namespace) -> None:
    if options.cold:
        for path in options.files:
            chill(path)
    with ThreadPoolExecutor(options.threads) as pool:
        warm_up(pool, options.threads)
        if options.gate:
            print("ready", flush=True)
            sys.stdin.readline()
        start = time.monotonic()
        for queries, path in enumerate(itertools.cycle(options.files), 1):
            query(pool, path)
            seconds = time.monotonic() - start
            if options.seconds is None:
                if queries == len(options.files) * options.passes:
                    break
            elif seconds >= options.seconds:
                break
        print(json.dumps({"queries": queries, "seconds": seconds}), flush=True)
        if options.gate:
            sys.stdin.read()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    make = commands.add_parser("generate", help="write files of 16 columns")
    make.add_argument("directory", type=Path)
    make.add_argument("--files", type=int, default=8)
    make.add_argument("--mib", type=int, default=64, help="the size of each")
    read = commands.add_parser("scan", help="sum 6 columns of each file")
    read.add_argument("files", type=Path, nargs="+")
    read.add_argument("--threads", type=int, default=8)
    read.add_argument("--passes", type=int, default=1)
    read.add_argument("--seconds", type=float, help="go on for this long instead")
    read.add_argument("--cold", action="store_true", help="uncache the files first")
    read.add_argument("--gate", action="store_true", help='print "ready", then wait for a line')
    options = parser.parse_args()
    if options.command == "generate":
        generate(options.directory, options.files, options.mib)
    else:
        scan(options)


if __name__ == "__main__":
    main()
