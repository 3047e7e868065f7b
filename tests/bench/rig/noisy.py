"""The noisy workload: `NOISE SECONDS`.

It prints "ready", and at the end counts of its outcomes.
"""

import itertools
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from pathlib import Path
from threading import Event

from rig.client import NETWORK_ERRORS, NO_ANSWER, emit, get, outcome_of, stop_signal

HOST = "noisy.test"
FLOODING = 256
# More than the default of limits.connections.
HELD = 4096 + 256
TRICKLING = 1000
BATCH = 16
_HEAD = f"GET / HTTP/1.1\r\nhost: {HOST}\r\n".encode()

Outcomes = Counter[str]


def flood(stop: Event, seconds: float) -> Outcomes:
    """h2load reports only statuses, so a slow second client finds the error code for each."""
    log = Path("flood.log")
    log.unlink(missing_ok=True)
    command = ["h2load", "--h1", f"--clients={FLOODING}", f"--duration={seconds:.0f}"]
    command += [f"--log-file={log}", f"http://{HOST}/"]
    probed: Outcomes = Counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as load:
        time.sleep(0.3)
        emit("ready")
        # Behind handlers that spin, a request queues for over a second before it is refused.
        probe = HTTPConnection(HOST, timeout=10)
        while not stop.wait(0.05):
            probed[get(probe)] += 1
        if load.poll() is not None:
            sys.exit(f"h2load ended early, with status {load.returncode}")
        load.send_signal(signal.SIGTERM)
    rows = (line.split("\t") for line in log.read_text().splitlines())
    outcomes = Counter(row[1] if row[1] != "-1" else "closed" for row in rows if len(row) == 3)
    outcomes = outcomes or Counter({NO_ANSWER: FLOODING})
    for outcome, _ in probed.most_common():
        if (status := outcome.split()[0]) != outcome and status in outcomes:
            outcomes[outcome] = outcomes.pop(status)
    return outcomes + probed


def _connect(address: str, port: int = 80) -> socket.socket:
    connection = socket.socket()
    connection.settimeout(2)
    try:
        connection.connect((address, port))
    except OSError:
        connection.close()
        raise
    return connection


def _answer_so_far(connection: socket.socket) -> str:
    connection.setblocking(False)
    try:
        connection.recv(1, socket.MSG_PEEK)
        connection.settimeout(1)
        with HTTPResponse(connection) as reply:
            reply.begin()
            return outcome_of(reply.status, reply.read())
    except BlockingIOError:
        return NO_ANSWER
    except NETWORK_ERRORS:
        return "closed"


def _open(count: int, first: bytes, outcomes: Outcomes, stop: Event) -> list[socket.socket]:
    address = socket.gethostbyname(HOST)
    connections = []
    for _ in itertools.takewhile(lambda _: not stop.is_set(), range(count)):
        try:
            connections.append(_connect(address))
            with suppress(OSError):
                connections[-1].sendall(first)
        except OSError:
            outcomes["not connected"] += 1
    return connections


def hold(stop: Event, _: float) -> Outcomes:
    """Sends one request on each connection, and then leaves it idle."""
    outcomes: Outcomes = Counter()
    connections = _open(HELD, _HEAD + b"\r\n", outcomes, stop)
    emit("ready")
    stop.wait()
    return outcomes + Counter(map(_answer_so_far, connections))


def trickle(stop: Event, _: float) -> Outcomes:
    """Sends ten bytes a second of a header that never ends, on each connection."""
    outcomes: Outcomes = Counter()
    connections = _open(TRICKLING, _HEAD + b"x-slow: ", outcomes, stop)
    emit("ready")
    due = time.monotonic()
    while not stop.wait(max((due := due + 0.1) - time.monotonic(), 0)):
        for connection in connections:
            with suppress(OSError):
                connection.send(b"x")
    return outcomes + Counter(map(_answer_so_far, connections))


def _name(number: int) -> str:
    return f"n{number:012}.test"


def _resolve(resolver: socket.socket, names: list[str]) -> list[str]:
    """Returns the addresses whose answers arrive before the timeout."""
    for index, name in enumerate(names):
        labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
        resolver.send(bytes([0, index, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]) + labels + b"\0\0\1\0\1")
    addresses = []
    with suppress(TimeoutError):
        for _ in names:
            answer = resolver.recv(512)
            if answer[6:8] == b"\0\1":
                addresses.append(socket.inet_ntoa(answer[-4:]))
    return addresses


def _send_hellos(hello: bytes, names: list[str], addresses: list[str]) -> Outcomes:
    outcomes: Outcomes = Counter()
    with ExitStack() as stack:
        connections = []
        for name, address in zip(names, addresses, strict=False):
            try:
                connection = stack.enter_context(_connect(address, 443))
                connection.sendall(hello.replace(_name(0).encode(), name.encode()))
                connections.append(connection)
            except OSError:
                outcomes["TLS refused"] += 1
        for connection in connections:
            try:
                outcomes[
                    "TLS answered" if connection.recv(65536)[:1] == b"\x16" else "TLS refused"
                ] += 1
            except OSError as error:
                outcomes[NO_ANSWER if isinstance(error, TimeoutError) else "TLS refused"] += 1
    return outcomes


def names(stop: Event, _: float) -> Outcomes:
    """A full handshake costs this client more than the server, so most stop after ServerHello."""
    context = ssl.create_default_context(cafile=os.environ["OUTBOUND_CA_FILE"])
    written = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), written, server_hostname=_name(0)).do_handshake()
    hello = written.read()
    fresh = map(_name, itertools.count(1))
    outcomes: Outcomes = Counter()
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.connect(("127.0.0.1", 53))
        resolver.settimeout(0.2)
        emit("ready")
        while not stop.is_set():
            batch = list(itertools.islice(fresh, 4 * BATCH))
            addresses = _resolve(resolver, batch)
            outcomes.update(
                {"DNS answered": len(addresses), "DNS unanswered": len(batch) - len(addresses)}
            )
            outcomes += _send_hellos(hello, batch[:BATCH], addresses)
            with closing(HTTPSConnection(next(fresh), timeout=2, context=context)) as complete:
                outcomes[get(complete)] += 1
    return outcomes


NOISES: dict[str, Callable[[Event, float], Outcomes]] = {
    noise.__name__: noise for noise in (flood, hold, trickle, names)
}

if __name__ == "__main__":
    longest = float(sys.argv[2])
    emit(NOISES[sys.argv[1]](stop_signal(longest), longest))
