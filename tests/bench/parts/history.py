"""A guard's decisions on a short history and on a long one, and the console on the long one."""

import json
import subprocess
from collections import defaultdict
from datetime import datetime, timezone

from outbound_harness import CHECKOUT, OUTBOUND, Failure, Server, output_of, pinned
from rig.load import PLAIN, latencies, send
from rig.origins import API, REPLY_BYTES
from rig.report import p50_p99, print_table
from rig.setup import BOTH_CORES, Options, Sidecar, memory_mib, shell, start_nginx, start_server

CONNECTIONS = 64
# No entry is pruned.
CONFIG = f"""
upstream.connectTo = {{ "{API}:80" = "127.0.0.1:8000" }}
history.keepEntries = 100000000
"""
Times = dict[str, list[float]]


def prepare(_: Options) -> None:
    shell("npm_ci tests/console")


def rate_limit(limit: int) -> object:
    return {"handler": "rateLimit", "params": {"limit": limit, "windowSeconds": 3600}}


def attach(server: Server, id: str) -> Sidecar:
    taint = {"handler": "taint", "params": {"sources": {"hosts": ["secret.test"]}}}
    policy = {"allowedHosts": [API], "guards": [taint, rate_limit(10**9)]}
    return Sidecar(server, server.register(id, policy))


def fill(sidecar: Sidecar, count: int) -> float:
    return send(lambda _: [*sidecar.enter, "h2load"], PLAIN, count, CONNECTIONS)


def sample(server: Server, id: str, sidecar: Sidecar, count: int, times: Times) -> None:
    """Sends requests one at a time, and adds the client's times and the server's to `times`."""
    since = datetime.now(timezone.utc).isoformat().replace("+00:00", "Z")
    times["Complete request"] += latencies(lambda _: [*sidecar.enter, "h2load"], PLAIN, count)
    command = [OUTBOUND, "history", id, "--state-dir", str(server.state), "--json"]
    lines = output_of([*command, "--kind=request", "--state=succeeded", f"--since={since}"])
    entries = [json.loads(line)["micros"] for line in lines.splitlines()]
    if len(entries) < count:
        raise Failure(f"the history has only {len(entries)} of {count} requests")
    times["Decision"] += (micros["decided"] for micros in entries)
    times["Durable write"] += (micros["stored"] - micros["decided"] for micros in entries)


def check_counted(server: Server, sidecar: Sidecar, count: int) -> None:
    """A denial by rateLimit says how many operations the guard has counted."""
    server.call("PUT", "containers/long/guards", [rate_limit(1)])
    denial = output_of([*sidecar.enter, "curl", "-sS", f"http://{API}/"])
    message = json.loads(denial)["error"]["message"]
    if not any(word.isdigit() and int(word) >= count for word in message.split()):
        raise Failure(f"rateLimit did not count {count} operations: {denial}")


def run(options: Options) -> None:
    short, long = options.sized(1000, CONNECTIONS), 1000 if options.quick else 1_000_000
    origin = f"server {{ listen 8000; return 200 {'x' * REPLY_BYTES}; }}"
    with (
        start_nginx("origin", origin, 8000, BOTH_CORES),
        start_server("history", CONFIG, BOTH_CORES) as server,
        attach(server, "long") as sidecar,
    ):
        rows = []
        for before, after in ((0, long // 10), (long // 10, long)):
            rate = fill(sidecar, after - before)
            rows.append([f"{after:,}", f"{rate:,.0f}", f"{memory_mib(server, 'RssAnon'):.0f}"])
        print_table("History", ["Operations", "Requests a second", "`RssAnon`, MiB"], rows)

        few, many = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
        for number in range(options.rounds):
            with attach(server, f"short-{number}") as other:
                fill(other, short)
                sample(server, f"short-{number}", other, short, few)
            sample(server, "long", sidecar, short, many)
        head = [f"{size:,}: p{rank}" for size in (short, long) for rank in (50, 99)]
        steps = ("Decision", "Durable write", "Complete request")
        rows = [[step, *p50_p99(few[step], 0), *p50_p99(many[step], 0)] for step in steps]
        print_table("History: one request", ["Time, µs", *head], rows)

        console = ["node", str(CHECKOUT / "tests/console/bench.js"), str(server.state), server.url]
        console += [str(options.rounds), str(5 * options.seconds), *sidecar.enter]
        if subprocess.run(pinned(BOTH_CORES, [*console, "h2load", PLAIN.url])).returncode:
            raise Failure("the console's measurement failed")
        check_counted(server, sidecar, long)
