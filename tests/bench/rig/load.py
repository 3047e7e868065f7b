"""Sends requests with h2load, and measures what they cost a proxy."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from outbound_harness import Failure, Process, output_of, pinned

from rig.origins import API, REPLY_BYTES
from rig.setup import LOAD_CORE, cpu_micros, settled_cpu_seconds

CONNECTIONS = 32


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


PLAIN = Work("Plain HTTP", "http")

Client = Callable[[Work], list[str]]
"""Returns the start of an h2load command that sends the work through one proxy, or directly."""


@dataclass(frozen=True)
class Proxy:
    title: str
    process: Process
    client: Client


def send(client: Client, work: Work, count: int, connections: int, *flags: str) -> float:
    """Sends `count` requests, which must all succeed, and returns the requests a second."""
    command = [
        *client(work),
        *work.flags,
        *flags,
        f"--requests={count}",
        f"--clients={connections}",
    ]
    command += ["--groups=X25519", "--tls13-ciphers=TLS_AES_128_GCM_SHA256"]
    # mitmproxy passes the client's ALPN list to the origin, so the list must include HTTP/1.1.
    command += ["--npn-list=h2,http/1.1" if work.http2 else "--h1", work.url]
    report = output_of(pinned(LOAD_CORE, command), seconds=900)
    found = re.search(r"([\d.]+) req/s.*status codes: (\d+) 2xx.*\((\d+)\) data", report, re.DOTALL)
    if not found or (int(found[2]), int(found[3])) != (count, count * work.reply_bytes):
        raise Failure(f"not all requests succeeded: {' '.join(command)}\n{report}")
    if work.http2 and "Application protocol: h2" not in report:
        raise Failure(f"HTTP/2 was not chosen: {' '.join(command)}")
    return float(found[1])


def latencies(client: Client, work: Work, count: int) -> list[float]:
    """The microseconds that each request takes, sent one at a time on a warm connection."""
    log = Path("latencies")
    log.unlink(missing_ok=True)
    send(client, work, count + 20, 1, f"--log-file={log}")
    return [int(line.split()[2]) for line in log.read_text().splitlines()[-count:]]


class Meter:
    """Warms a proxy up. Each `measure` then records its CPU time per request and its rate."""

    def __init__(self, proxy: Proxy, work: Work, seconds: float) -> None:
        self.proxy = proxy
        self.work = work
        self.micros: list[float] = []
        self.rates: list[float] = []
        rate = self.send(2 * CONNECTIONS)
        for _ in range(2):
            rate = self.send(self._count(rate * seconds / 2))
        self.count = self._count(rate * seconds)
        settled_cpu_seconds(proxy.process)
        # The cost of opening the connections is subtracted. It would dominate mitmproxy's figure.
        self.opening, _ = cpu_micros(proxy.process, lambda: self.send(CONNECTIONS))

    @staticmethod
    def _count(about: float) -> int:
        return max(round(about / CONNECTIONS), 4) * CONNECTIONS

    def send(self, count: int) -> float:
        return send(self.proxy.client, self.work, count, CONNECTIONS)

    def measure(self) -> None:
        micros, rate = cpu_micros(self.proxy.process, lambda: self.send(self.count))
        self.micros.append((micros - self.opening) / (self.count - CONNECTIONS))
        self.rates.append(rate)
