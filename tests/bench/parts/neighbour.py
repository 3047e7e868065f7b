"""A quiet container's latency, alternately alone and beside each kind of noisy container."""

import os
import secrets
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from outbound_harness import Container, Failure, Server
from rig import noisy, quiet
from rig.report import listed, median, percentile, print_table, ratio
from rig.setup import (
    Options,
    build_handler,
    cpu_seconds,
    settled_cpu_seconds,
    start_nginx,
    start_server,
    use_load_core,
)
from rig.workload import Workload

SPIN = Path(noisy.__file__).with_name("spin.c")
_CONFIG = """
[upstream]
connectTo = { "quiet.test:80" = "127.0.0.1:8000", "noisy.test:80" = "127.0.0.1:8001" }
"""
_INJECT = {"handler": "injectSecret", "params": {"secret": "TOKEN", "header": "x-auth-token"}}


@dataclass
class Samples:
    """Each list has one figure for each round."""

    p50: list[float] = field(default_factory=list)
    p99: list[float] = field(default_factory=list)
    busy: list[float] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)

    def take(self, server: Server, client: Workload, seconds: float) -> None:
        used, began = cpu_seconds(server), time.monotonic()
        client.send(seconds)
        sample = client.receive()
        self.busy.append(100 * (cpu_seconds(server) - used) / (time.monotonic() - began))
        self.p50.append(percentile(sample["ms"], 50))
        self.p99.append(percentile(sample["ms"], 99))
        self.failures.update(sample["failures"])


@dataclass
class Case:
    title: str
    noise: str
    binding: object
    alone: Samples = field(default_factory=Samples)
    beside: Samples = field(default_factory=Samples)
    outcomes: Counter[str] = field(default_factory=Counter)


def _origin(port: int, token: str) -> str:
    return f"""server {{
        listen {port} backlog=8192;
        if ($http_x_auth_token != {token}) {{ return 401; }}
        return 200 {"x" * quiet.REPLY_BYTES};
    }}"""


def _register(server: Server, name: str, binding: object, token: str) -> Container:
    hosts = [f"{name}.test"]
    secret = {"value": token, "hosts": hosts, "allowPlaintext": True}
    return server.register(name, {"allowedHosts": hosts, "outbound": binding}, {"TOKEN": secret})


@contextmanager
def noise_of(server: Server, case: Case, seconds: float, token: str) -> Iterator[None]:
    """Runs the noisy container for at most `seconds`."""
    _register(server, "noisy", case.binding, token)
    command = [noisy.__name__, case.noise, str(seconds)]
    with Workload(server, "noisy", command, prefix=["chrt", "--idle", "0"]) as noise:
        noise.receive()
        yield
        noise.ask_to_stop()
        case.outcomes.update(noise.receive())
    server.call("DELETE", "containers/noisy")


def _round(server: Server, client: Workload, case: Case, seconds: float, token: str) -> None:
    settled_cpu_seconds(server)
    case.alone.take(server, client, seconds)
    with noise_of(server, case, seconds + 60, token):
        case.beside.take(server, client, seconds)


def _row(case: Case) -> list[str]:
    alone, beside = case.alone, case.beside
    times = [median(values, 2) for values in (alone.p99, beside.p50, beside.p99)]
    failures = listed(alone.failures + beside.failures)
    return [case.title, *times, ratio(beside.p99, alone.p99), median(beside.busy), failures]


def make_cases() -> list[Case]:
    return [
        Case(f"floods {noisy.FLOODING} connections", "flood", _INJECT),
        Case("spins in its handler", "flood", {"handler": "spin"}),
        Case(f"holds {noisy.HELD:,} connections", "hold", _INJECT),
        Case(f"trickles {noisy.TRICKLING:,} request heads", "trickle", _INJECT),
        Case("requests new host names", "names", _INJECT),
    ]


@contextmanager
def start_with_quiet_container(name: str) -> Iterator[tuple[Server, Container, str]]:
    """Starts both origins. Yields the server, its quiet container and the noisy one's token."""
    use_load_core()
    quiet_token, noisy_token = secrets.token_hex(20), secrets.token_hex(20)
    with (
        start_nginx("quiet-origin", _origin(8000, quiet_token), 8000),
        start_nginx("noisy-origin", _origin(8001, noisy_token), 8001) as noisy_origin,
        start_server(name, _CONFIG) as server,
    ):
        os.sched_setscheduler(noisy_origin.pid, os.SCHED_IDLE, os.sched_param(0))
        server.call("PUT", "handlers/spin", build_handler(SPIN))
        yield server, _register(server, "quiet", _INJECT, quiet_token), noisy_token


def run(options: Options) -> None:
    # A p99 needs a few hundred requests.
    seconds, rounds = 1.5 * options.seconds, options.rounds
    cases = make_cases()
    with (
        start_with_quiet_container("neighbour") as (server, _, noisy_token),
        Workload(server, "quiet", [quiet.__name__]) as client,
    ):
        warm_up = Samples()
        warm_up.take(server, client, 0.5)
        if warm_up.failures:
            raise Failure(f"the quiet container, alone, got {listed(warm_up.failures)}")
        for _ in range(rounds):
            for case in cases:
                _round(server, client, case, seconds, noisy_token)

    head = ["The neighbour", "Alone p99, ms", "p50, ms", "p99, ms", "Ratio of p99", "Core busy, %"]
    print_table("Beside a noisy neighbour", [*head, "Failures"], map(_row, cases))
    for case in cases:
        print(f"The neighbour that {case.title} got {listed(case.outcomes)}", file=sys.stderr)
