"""Writes to an SQLite database for two seconds, and prints its speed."""

import sqlite3
import sys
import time

database = sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None)
for statement in ["pragma synchronous = off", "create table if not exists t (n)"]:
    database.execute(statement)
rounds, start = 0, time.monotonic()
while time.monotonic() < start + 2:
    database.execute("begin immediate")
    database.execute("insert into t values (1)")
    time.sleep(0.001)
    database.execute("commit")
    time.sleep(0.003)
    rounds += 1
# One write, since four of these share the pipe and an unbuffered print makes several.
sys.stdout.write(f"speed {rounds / (time.monotonic() - start)}\n")
