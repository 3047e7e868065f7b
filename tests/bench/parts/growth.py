"""Time and memory at a usual size and at ten times that size, and refusals over the limits."""

import itertools
import json
import select
import shutil
import socket
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from outbound_harness import Failure, Server
from rig import wire
from rig.report import median, print_table
from rig.setup import (
    Options,
    settled_cpu_seconds,
    start_nginx,
    start_server,
    time_and_memory,
    use_load_core,
)

from parts import sizes
from parts.sizes import ORIGIN, SIZES, Size

_CONFIG = f"""
[upstream]
connectTo = {{ "{ORIGIN}:80" = "127.0.0.1:8000" }}

[secrets.TOKEN]
fromEnv = "TOKEN"
hosts = ["{ORIGIN}"]
allowPlaintext = true
"""
_NGINX = """server {
    listen 8000;
    client_max_body_size 0;
    large_client_header_buffers 8 128k;
    if ($request_method = PUT) { rewrite ^ /upload last; }
    location / { return 200; }
    # Unlike `return`, this reads the complete body before it answers.
    location = /upload {
        proxy_pass http://127.0.0.1:8000/;
        proxy_method GET;
        proxy_pass_request_body off;
        proxy_set_header content-length "";
    }
}"""


@contextmanager
def _new_server() -> Iterator[Server]:
    with start_server("growth", _CONFIG) as server:
        sizes.warm_up(server)
        yield server
    shutil.rmtree(server.state)


def _growth_row(size: Size, options: Options) -> list[str]:
    usual = size.usual // 10 + 1 if options.quick else size.usual
    figures: dict[int, list[tuple[float, float]]] = {usual: [], 10 * usual: []}
    for amount in [*figures] * options.slow_rounds:
        with _new_server() as server:
            figures[amount].append(time_and_memory(server, size.prepare(server, amount)))
    small, large = ([*map(statistics.median, zip(*it, strict=True))] for it in figures.values())
    cells = (f"{small[index]:,.0f} → {large[index]:,.0f}" for index in (0, 1))
    return [size.title, f"{usual:,}", *cells]


def _oversized(server: Server) -> Iterator[tuple[str, list[bytes]]]:
    """Each request is far over a default limit."""

    def call(route: str, value: object) -> list[bytes]:
        body = json.dumps(value).encode()
        return [wire.api_head(f"containers/box/{route}", len(body)), body]

    box, mib = sizes.register(server, guards=[sizes.APPROVAL]), bytes(1 << 20)
    lines = (f"x-{index}: v" for index in range(10_000))
    yield "10,000 header lines", [wire.proxy_head(box, ORIGIN, *lines)]
    yield "4 MiB header", [wire.proxy_head(box, ORIGIN, "x: " + "v" * 2**22)]
    head = wire.proxy_head(box, ORIGIN, f"content-length: {2 << 30}", method="POST")
    yield "2 GiB body, for approval", [head, *itertools.repeat(mib, 2048)]
    binding = {"handler": "respond", "params": {"body": "x" * (40 << 20)}}
    yield "40 MiB params", call("outbound-handler", binding)
    yield "2,000,000 allowed hosts", call("allowed-hosts", sizes.patterns(2_000_000))
    yield "1 MiB secret", call("secrets/LONG", {"value": "x" * 2**20, "hosts": [ORIGIN]})
    yield "1 GiB Wasm", [wire.api_head("handlers/x", 1 << 30), *itertools.repeat(mib, 1024)]


def _send_until_answered(connection: socket.socket, pieces: Iterable[bytes]) -> None:
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            answered, writable, _ = select.select([connection], [connection], [], 60)
            if answered or not writable:
                return
            try:
                rest = rest[connection.send(rest[: 1 << 18]) :]
            except OSError:
                return


def _refusal_row(server: Server, title: str, pieces: list[bytes], rounds: int) -> list[str]:
    times = []
    for _ in range(rounds):
        settled_cpu_seconds(server, 0.05)
        is_call = pieces[0].startswith(b"PUT /v1/")
        with server.connect() if is_call else wire.to_proxy(server) as connection:
            began = time.perf_counter()
            _send_until_answered(connection, pieces)
            outcome = wire.read_outcome(connection)
            times.append((time.perf_counter() - began) * 1000)
        if outcome[:3] not in ("400", "413", "431"):
            raise Failure(f"{title} got {outcome} instead of a refusal")
    return [title, outcome[:3], median(times, 1)]


def run(options: Options) -> None:
    use_load_core()
    with start_nginx("origin", _NGINX, 8000):
        head = ["Input", "Usual size", "Time, ms", "Added peak RSS, MiB"]
        print_table("Large inputs", head, [_growth_row(size, options) for size in SIZES])
        with _new_server() as server:
            rows = [_refusal_row(server, *each, options.rounds) for each in _oversized(server)]
    print_table("Large inputs: over a limit", ["Input", "Status", "Refused after, ms"], rows)
