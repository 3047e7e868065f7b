"""Three hosts on one database, and a single host beside them."""

import argparse
import base64
import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from peers import ours, wire
from peers.load import Meter, interleaved
from peers.origins import start_origins
from peers.requests import WORKS
from peers.setting import API, LOAD_CORE, PROXY_CORE, SECRET
from peers.targets import ratio
from rig.failure import Failure, run_main
from rig.host import Host, Sidecar
from rig.process import Process, output_of
from rig.report import percentile, print_table, spread, verdict
from rig.workspace import workspace

TARGET_MS = 100


def start_database(stack: ExitStack) -> dict[str, str]:
    """With its defaults, so that each commit is on the disk. Returns a host's variables."""
    output_of(["initdb", "--auth=trust", "--username=me", "--no-sync", "data"])
    command = ["postgres", "-D", "data", "-h", "127.0.0.1", "-k", ""]
    database = stack.enter_context(Process("postgres", command, LOAD_CORE))
    database.await_output("ready to accept connections")
    return {
        "OUTBOUND_DATABASE_URL": "postgres://me@127.0.0.1/postgres",
        "OUTBOUND_KEY": base64.b64encode(os.urandom(32)).decode(),
    }


def measure_changes(single: Host, owner: Host, other: Host, calls: int) -> None:
    def swaps(through: Host, serving: Host) -> list[float]:
        box = serving.register("swapped", ours.POLICY)
        credential = f"proxy-authorization: {box.proxy_authorization}"
        times = []
        with socket.create_connection(("127.0.0.1", box.proxy_port), 60) as connection:
            for number in range(calls):
                handler, status = (("noHttp", "403"), ("respond", "200"))[number % 2]
                path = "containers/swapped/outbound-handler"
                times.append(timed(through, path, {"handler": handler, "exclusive": True}))
                connection.sendall(wire.request(f"http://{API}/", API, credential, method="HEAD"))
                if wire.read_head(connection).words[1] != status:
                    raise Failure(f"{handler} did not hold once its call had returned")
        return times

    def rotations(through: Host) -> list[float]:
        secrets = ({"value": f"value-{number:08}", "hosts": [API]} for number in range(calls))
        return [timed(through, "secrets/ROTATED", secret) for secret in secrets]

    parts: list[tuple[str, Callable[[], list[float]], bool]] = [
        ("A swap, on a single host", lambda: swaps(single, single), False),
        ("A swap, through the container's host", lambda: swaps(owner, owner), False),
        ("A swap, through another host", lambda: swaps(other, owner), True),
        ("A shared secret, until all three hosts have it", lambda: rotations(other), True),
    ]
    rows = []
    for title, measure, has_target in parts:
        times = measure()
        p50, p99 = percentile(times, 50), percentile(times, 99)
        target = verdict(p99 <= TARGET_MS) if has_target else ""
        rows.append([title, f"{p50:.1f}", f"{p99:.1f}", target])
    head = ["Change", "Median, ms", "p99, ms", f"Within {TARGET_MS} ms"]
    print_table(f"From call to reply, over {calls:,} calls:", head, rows)


def timed(host: Host, path: str, body: object) -> float:
    start = time.perf_counter()
    host.call("PUT", path, body)
    return (time.perf_counter() - start) * 1000


def measure_requests(stack: ExitStack, hosts: list[Host], rounds: int, seconds: float) -> None:
    meters = []
    for host in hosts:
        sidecar = stack.enter_context(Sidecar(host, host.register("box", ours.POLICY), LOAD_CORE))
        meters.append(Meter(ours.captured(host, sidecar), WORKS["plain"], seconds))
    for meter in interleaved(rounds, meters):
        meter.measure()
    single, fleet = meters
    print_table(
        "A request that uses no history:",
        ["Host", "CPU, µs", "Ratio, at most 1.1", "Requests a second"],
        [
            ["Single", spread(single.micros), "", spread(single.rates, 0)],
            [
                "Of a fleet",
                spread(fleet.micros),
                ratio(fleet.micros, single.micros, 1.1),
                spread(fleet.rates, 0),
            ],
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-fleet")
    parser.add_argument("--calls", type=int, default=1000, metavar="N", help="of each change")
    parser.add_argument("--rounds", type=int, default=9, metavar="N")
    parser.add_argument("--seconds", type=float, default=1.5, metavar="S", help="of each load")
    options = parser.parse_args()
    if min(options.calls, options.rounds, options.seconds) <= 0:
        parser.error("give numbers above 0")
    os.sched_setaffinity(0, {LOAD_CORE})
    with workspace(), ExitStack() as stack:
        start_origins(stack)
        shared = start_database(stack)
        hosts = []
        for number, name in enumerate(("single", "owner", "other", "third")):
            variables = {"TOKEN": SECRET, **(shared if number else {})}
            core = PROXY_CORE if number < 2 else LOAD_CORE
            Path(f"{name}.state").mkdir(0o700)
            if number:
                Path(f"{name}.state/compiled").symlink_to("../single.state/compiled")
            host = Host(name, ours.CONFIG, core, variables, 3128 + number)
            hosts.append(stack.enter_context(host))
        measure_changes(hosts[0], hosts[1], hosts[2], options.calls)
        measure_requests(stack, hosts[:2], options.rounds, options.seconds)


run_main("bench-fleet", main)
