"""Calls to the control API, on a single server and on a fleet of three that share PostgreSQL."""

import base64
import os
from contextlib import ExitStack
from pathlib import Path

from outbound_harness import Failure, Process, Server, output_of
from rig import proxies, wire
from rig.load import PLAIN, Meter
from rig.origins import API, start_origins
from rig.report import median, p50_p99, print_table, ratio
from rig.setup import LOAD_CORE, SERVER_CORE, Options, interleaved, milliseconds, start_server


def start_database(stack: ExitStack) -> dict[str, str]:
    """Its defaults make each commit durable. Returns the environment for a server of the fleet."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda it: float(it.parent.name))
    output_of([f"{programs}/initdb", "--auth=trust", "--username=me", "--no-sync", "data"])
    command = [f"{programs}/postgres", "-D", "data", "-h", "127.0.0.1", "-k", ""]
    database = stack.enter_context(Process("postgres", command, LOAD_CORE))
    database.await_output("ready to accept connections")
    return {
        "OUTBOUND_DATABASE_URL": "postgres://me@127.0.0.1/postgres",
        "OUTBOUND_KEY": base64.b64encode(os.urandom(32)).decode(),
    }


def swaps(called: Server, owner: Server, count: int) -> list[float]:
    """After each swap, a request checks that the owner has applied it."""
    container, times = owner.register("swapped", proxies.POLICY), []
    with wire.to_proxy(owner) as connection:
        for number in range(count):
            handler, status = (("noHttp", "403"), ("respond", "200"))[number % 2]
            body = {"handler": handler, "exclusive": True}
            path = "containers/swapped/outbound-handler"
            times.append(milliseconds(called.call, "PUT", path, body))
            connection.sendall(wire.proxy_head(container, API, method="HEAD"))
            if wire.read_head(connection).words[1] != status:
                raise Failure(f"{handler} was not applied when the call returned")
    return times


def run(options: Options) -> None:
    calls = range(options.sized(500))
    with ExitStack() as stack:
        start_origins(stack)
        fleet = start_database(stack)
        single, owner, other, _ = (
            stack.enter_context(start_server(name, proxies.CONFIG, core, env))
            for name, core, env in (
                ("single", SERVER_CORE, {}),
                ("owner", SERVER_CORE, fleet),
                ("other", LOAD_CORE, fleet),
                ("third", LOAD_CORE, fleet),
            )
        )
        secrets = ({"value": f"value-{number:08}", "hosts": [API]} for number in calls)
        times = {
            "Health check": [milliseconds(single.call, "GET", "health") for _ in calls],
            "Register a container": [milliseconds(single.register, f"c{n}") for n in calls],
            "Swap a handler": swaps(single, single, len(calls)),
            "Fleet: swap on the owning server": swaps(owner, owner, len(calls)),
            "Fleet: swap through another server": swaps(other, owner, len(calls)),
            "Fleet: change a shared secret": [
                milliseconds(other.call, "PUT", "secrets/ROTATED", secret) for secret in secrets
            ],
        }
        rows = [[title, *p50_p99(values)] for title, values in times.items()]
        print_table("Changes", ["Call", "p50, ms", "p99, ms"], rows)

        meters = [
            Meter(proxies.captured(stack, server), PLAIN, options.seconds)
            for server in (single, owner)
        ]
        for meter in interleaved(options.rounds, meters):
            meter.measure()
    alone, shared = (meter.micros for meter in meters)
    row = [median(alone), median(shared), ratio(shared, alone)]
    print_table("A fleet", ["Single server, µs", "Fleet, µs", "Ratio"], [row])
