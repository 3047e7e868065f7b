"""Takes turns between the quiet container alone and beside each noise, and prints the tables."""

import os
import re
import secrets
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rig.failure import Failure
from rig.host import Container, Host
from rig.nginx import start_nginx
from rig.report import listed, percentile, print_table, spread, verdict

from steady.guest import build
from steady.neighbour import noisy, quiet
from steady.workload import Workload

TARGET = 3
_CONFIG = """
[upstream]
connectTo = { "quiet.test:80" = "127.0.0.1:8000", "noisy.test:80" = "127.0.0.1:8001" }
"""
_INJECT = {"handler": "injectSecret", "params": {"secret": "TOKEN", "header": "x-auth-token"}}


@dataclass
class Samples:
    """One figure of each kind for each round."""

    p50: list[float] = field(default_factory=list)
    p99: list[float] = field(default_factory=list)
    busy: list[float] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)

    def take(self, host: Host, client: Workload, seconds: float) -> None:
        used, began = host.cpu_seconds(), time.monotonic()
        client.tell(seconds)
        sample = client.hear()
        self.busy.append(100 * (host.cpu_seconds() - used) / (time.monotonic() - began))
        self.p50.append(percentile(sample["ms"], 50))
        self.p99.append(percentile(sample["ms"], 99))
        self.failures.update(sample["failures"])


@dataclass
class Case:
    title: str
    noise: str
    binding: object
    is_past_a_limit: bool = True
    alone: Samples = field(default_factory=Samples)
    beside: Samples = field(default_factory=Samples)
    got: Counter[str] = field(default_factory=Counter)


def _origin(port: int, token: str) -> str:
    return f"""server {{
        listen {port} backlog=8192;
        if ($http_x_auth_token != {token}) {{ return 401; }}
        return 200 {"x" * quiet.REPLY_BYTES};
    }}"""


def _register(host: Host, name: str, binding: object, token: str) -> Container:
    hosts = [f"{name}.test"]
    secret = {"value": token, "hosts": hosts, "allowPlaintext": True}
    return host.register(name, {"allowedHosts": hosts, "outbound": binding}, {"TOKEN": secret})


@contextmanager
def noise_of(host: Host, case: Case, seconds: float, token: str) -> Iterator[None]:
    """The noisy container, at work for at most `seconds`."""
    _register(host, "noisy", case.binding, token)
    command = [noisy.__name__, case.noise, str(seconds)]
    with Workload(host, "noisy", command, prefix=["chrt", "--idle", "0"]) as noise:
        noise.hear()
        yield
        noise.ask_to_stop()
        case.got.update(noise.hear())
    host.call("DELETE", "containers/noisy")


def _round(host: Host, client: Workload, case: Case, seconds: float, token: str) -> None:
    host.settled_cpu_seconds()
    case.alone.take(host, client, seconds)
    with noise_of(host, case, seconds + 60, token):
        case.beside.take(host, client, seconds)


def _latency_row(case: Case) -> list[str]:
    alone, beside = case.alone, case.beside
    ratios = [loud / usual for loud, usual in zip(beside.p99, alone.p99, strict=True)]
    failures = alone.failures + beside.failures
    times = (spread(values, 2) for values in (alone.p50, alone.p99, beside.p50, beside.p99))
    is_met = statistics.median(ratios) <= TARGET and not failures
    return [case.title, *times, spread(ratios), listed(failures), verdict(is_met)]


def _noise_row(case: Case) -> list[str]:
    is_refused = any(re.match(r"(429|503) \S", outcome) for outcome in case.got)
    judged = verdict(is_refused) if case.is_past_a_limit else "within the limits"
    return [case.title, spread(case.beside.busy, 0), listed(case.got), judged]


def make_cases() -> list[Case]:
    return [
        Case(f"floods over {noisy.FLOODING} connections", "flood", _INJECT, is_past_a_limit=False),
        Case(f"spins in its handler, {noisy.FLOODING} at once", "flood", {"handler": "spin"}),
        # Its idle ones are closed for its new ones.
        Case(f"holds {noisy.HELD:,} connections", "hold", _INJECT, is_past_a_limit=False),
        Case(f"trickles {noisy.TRICKLING:,} heads", "trickle", _INJECT, is_past_a_limit=False),
        Case("asks for new names", "names", _INJECT, is_past_a_limit=False),
    ]


@contextmanager
def start_host(name: str) -> Iterator[tuple[Host, Container, str]]:
    """The server with both origins, its quiet container, and the token for the noisy one."""
    quiet_token, noisy_token = secrets.token_hex(20), secrets.token_hex(20)
    with (
        start_nginx("quiet-origin", _origin(8000, quiet_token), 8000, core=1),
        start_nginx("noisy-origin", _origin(8001, noisy_token), 8001, core=1) as noisy_origin,
        Host(name, _CONFIG, core=0) as host,
    ):
        os.sched_setscheduler(noisy_origin.pid, os.SCHED_IDLE, os.sched_param(0))
        host.call("PUT", "handlers/spin", build(Path(__file__).with_name("spin.c")))
        yield host, _register(host, "quiet", _INJECT, quiet_token), noisy_token


def measure_neighbour(seconds: float, rounds: int) -> None:
    cases = make_cases()
    with (
        start_host("neighbour") as (host, _, noisy_token),
        Workload(host, "quiet", [quiet.__name__]) as client,
    ):
        warm_up = Samples()
        warm_up.take(host, client, 0.5)
        if warm_up.failures:
            raise Failure(f"the quiet container, alone, got {listed(warm_up.failures)}")
        for _ in range(rounds):
            for case in cases:
                _round(host, client, case, seconds, noisy_token)

    times = [f"{side}, {rank}" for side in ("Alone", "Beside") for rank in ("p50", "p99")]
    print_table(
        f"A quiet container's latency in ms, at {quiet.RATE} requests a second, in {rounds} rounds"
        f" of {seconds:g} s. The target is a p99 within {TARGET} times its usual, and no failure.",
        ["The neighbour", *times, "Ratio of p99", "Failures", "Target"],
        map(_latency_row, cases),
    )
    print_table(
        "What the noisy container got, in all rounds together.",
        ["The neighbour", "The host's core, % busy", "Outcomes", "A 429 or 503 with a code"],
        map(_noise_row, cases),
    )
