"""Requests from h2load, and what they cost a proxy."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from rig.failure import Failure
from rig.process import Process, output_of, pinned

from peers.setting import API, CONNECTIONS, LOAD_CORE, REPLY_BYTES

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Work:
    title: str
    scheme: str
    http2: bool = False
    host: str = API
    path: str = "/"
    reply_bytes: int = REPLY_BYTES
    flags: Sequence[str] = ()

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.host}{self.path}"


Way = Callable[[Work], list[str]]
"""Gives the start of an h2load command that takes some work to its origin by one way."""


@dataclass(frozen=True)
class Proxy:
    title: str
    process: Process
    way: Way
    is_ours: bool = False
    has_http2: bool = True


def send(way: Way, work: Work, count: int, connections: int, *flags: str) -> float:
    """Sends `count` requests, which must all succeed, and returns how many went in a second."""
    command = [*way(work), *work.flags, *flags, f"--requests={count}", f"--clients={connections}"]
    command += ["--groups=X25519", "--tls13-ciphers=TLS_AES_128_GCM_SHA256"]
    # mitmproxy makes the client's offer to the origin, which must find HTTP/1.1 in it.
    command += ["--npn-list=h2,http/1.1" if work.http2 else "--h1", work.url]
    report = output_of(pinned(LOAD_CORE, command), seconds=300)
    found = re.search(r"([\d.]+) req/s.*status codes: (\d+) 2xx.*\((\d+)\) data", report, re.DOTALL)
    if not found or (int(found[2]), int(found[3])) != (count, count * work.reply_bytes):
        raise Failure(f"not all requests succeeded: {' '.join(command)}\n{report}")
    if work.http2 and "Application protocol: h2" not in report:
        raise Failure(f"HTTP/2 was not chosen: {' '.join(command)}")
    return float(found[1])


def latencies(way: Way, work: Work, count: int) -> list[int]:
    """The microseconds of requests that go one at a time, on a connection that is warm."""
    log = Path("latencies")
    log.unlink(missing_ok=True)
    send(way, work, count + 20, 1, f"--log-file={log}")
    return [int(line.split()[2]) for line in log.read_text().splitlines()[-count:]]


def cpu_micros(process: Process, act: Callable[[], _Item]) -> tuple[float, _Item]:
    """The CPU time that `act` costs a process at rest, with what it leaves for later."""
    before = process.cpu_seconds()
    result = act()
    return (process.settled_cpu_seconds() - before) * 1e6, result


def interleaved(rounds: int, items: Sequence[_Item]) -> Iterator[_Item]:
    """Each item once in each round. They take turns to be first."""
    for number in range(rounds):
        for place in range(len(items)):
            yield items[(number + place) % len(items)]


class Meter:
    """Warms a proxy up on some work, and then gathers a figure from each `measure`."""

    def __init__(self, proxy: Proxy, work: Work, seconds: float) -> None:
        self.proxy = proxy
        self.work = work
        self.micros: list[float] = []
        self.rates: list[float] = []
        rate = self.send(2 * CONNECTIONS)
        for _ in range(2):
            rate = self.send(self._count(rate * seconds / 2))
        self.count = self._count(rate * seconds)
        proxy.process.settled_cpu_seconds()
        # Opening the connections is no part of a request's cost. It would be much of mitmproxy's.
        self.opening, _ = cpu_micros(proxy.process, lambda: self.send(CONNECTIONS))

    @staticmethod
    def _count(about: float) -> int:
        return max(round(about / CONNECTIONS), 4) * CONNECTIONS

    def send(self, count: int) -> float:
        return send(self.proxy.way, self.work, count, CONNECTIONS)

    def measure(self) -> None:
        micros, rate = cpu_micros(self.proxy.process, lambda: self.send(self.count))
        self.micros.append((micros - self.opening) / (self.count - CONNECTIONS))
        self.rates.append(rate)
