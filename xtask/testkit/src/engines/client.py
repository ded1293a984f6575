"""Sends requests to a server on loopback, and reports how long each took.

A latency runs from the call to its return, as in a client's own log.
"""

import argparse
import ctypes
import http.client
import json
import math
import multiprocessing
import random
import signal
import socket
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

Send = Callable[[str], object]
HOST = "127.0.0.1"
PR_SET_PDEATHSIG = 1
MESSAGE_BYTES = 64


def over_http(port: int, request: Callable[[str], tuple[str, str, bytes | None]]) -> Send:
    connection = http.client.HTTPConnection(HOST, port)

    def send(query: str) -> None:
        method, path, body = request(query)
        # In one write, as most clients send it.
        head = f"{method} {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body or b'')}"
        connection.send(head.encode() + b"\r\n\r\n" + (body or b""))
        response = http.client.HTTPResponse(connection.sock)
        response.begin()
        text = response.read()
        assert response.status == 200, text
        if response.will_close:
            connection.close()

    connection.connect()
    return send


def connect(protocol: str, port: int) -> Send:
    match protocol:
        case "postgresql":
            import pg8000.native

            postgresql = pg8000.native.Connection("test", HOST, "postgres", port)
            return lambda query: postgresql.run(query)
        case "mysql":
            import pymysql

            cursor = pymysql.connect(host=HOST, port=port, user="root", autocommit=True).cursor()
            return lambda query: cursor.execute(query)
        case "redis":
            import redis

            store = redis.Redis(HOST, port, single_connection_client=True)
            return lambda query: store.execute_command(*query.split())
        case "mongodb":
            import pymongo

            server = pymongo.MongoClient(HOST, port, directConnection=True)
            server.test.command("ping")

            def command(query: str) -> None:
                document = json.loads(query)
                server[document.pop("$db", "test")].command(document)

            return command
        case "clickhouse":
            return over_http(port, lambda query: ("POST", "/", query.encode()))
        case "post":

            def post(query: str) -> tuple[str, str, bytes]:
                path, body = query.split(" ", 1)
                return "POST", path, body.encode()

            return over_http(port, post)
        case "http":
            return over_http(port, lambda query: ("GET", query, None))
        case "echo":
            stream = socket.create_connection((HOST, port))

            def echo(query: str) -> None:
                stream.sendall(query.encode().ljust(MESSAGE_BYTES))
                stream.recv(MESSAGE_BYTES, socket.MSG_WAITALL)

            return echo
    raise SystemExit(f"unknown protocol {protocol}")


def work(options: argparse.Namespace, query: str, first: float, gap: float, to: Connection) -> None:
    """Sends `query` after `first` seconds, and then every `gap`, or at once if it is behind."""
    # A worker inherits the parent's ends of the pipes, so it would not notice the parent's end.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    send = connect(options.protocol, options.port)
    to.send(None)
    start, due, latencies = to.recv(), first, []
    while max(due, time.monotonic() - start) < options.seconds:
        time.sleep(max(0, start + due - time.monotonic())) if gap else None
        key = random.randrange(options.keys)
        text = query.replace("RANDOM", str(key)).replace("DIGITS", f"{key:08}")
        began = time.monotonic()
        send(text)
        latencies.append(time.monotonic() - began)
        swing = options.swing ** math.sin(due * math.tau / options.swing_seconds)
        due += gap / swing
    to.send(latencies)
    # Closing a connection may be a request too.
    to.recv()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("protocol")
    parser.add_argument("port", type=int)
    parser.add_argument("--once", nargs="+", help="only send each of these once")
    parser.add_argument("--query", help="RANDOM or 8 DIGITS in it stand for a number below --keys")
    parser.add_argument("--keys", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--per-second", type=float, default=math.inf, help="of all the clients")
    parser.add_argument("--swing", type=float, default=1, help="the rate varies by this factor")
    parser.add_argument("--swing-seconds", type=float, default=300)
    parser.add_argument("--rare", help="another client sends this in the middle of each period")
    parser.add_argument("--period-seconds", type=float, default=2)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--gate", action="store_true", help="it always waits for a line of input")
    options = parser.parse_args()
    if options.once:
        send = connect(options.protocol, options.port)
        for query in options.once:
            send(query)
        return

    Path("/proc/self/comm").write_text("client")
    gap = options.clients / options.per_second
    plans = [(options.query, gap * it / options.clients, gap) for it in range(options.clients)]
    if options.rare:
        plans.append((options.rare, options.period_seconds / 2, options.period_seconds))
    pipes = []
    for plan in plans:
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=work, args=(options, *plan, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
        ours.recv()
    print("ready", flush=True)
    sys.stdin.readline()
    start = time.monotonic()
    for pipe in pipes:
        pipe.send(start)
    logs = [pipe.recv() for pipe in pipes]
    usual = sorted(it for log in logs[: options.clients] for it in log)
    report = {
        "seconds": time.monotonic() - start,
        "rounds": len(usual),
        "mean_seconds": sum(usual) / len(usual),
        "p99_seconds": usual[len(usual) * 99 // 100],
        "requests": sum(map(len, logs)),
        "rare_seconds": [it for log in logs[options.clients :] for it in log],
    }
    print(json.dumps(report), flush=True)
    sys.stdin.read()


main()
