"""How long a lockdown takes beside each noisy neighbour, and during the upload of a handler."""

import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from threading import Event

from rig.failure import Failure
from rig.host import Container, Host
from rig.report import percentile, print_table, verdict

from steady.client import outcome_of
from steady.growth.wasm import repeat_functions
from steady.guest import build
from steady.neighbour.measure import make_cases, noise_of, start_host

TARGET_MS = 50
_PAUSE = 0.01
_UPLOAD_PIECES = 20
# Enough copies of the code that compiling it takes longer than sending it.
_COPIES = 20


def _request(box: Container) -> str:
    with closing(HTTPConnection("127.0.0.1", box.proxy_port, timeout=60)) as connection:
        credential = {"proxy-authorization": box.proxy_authorization}
        connection.request("GET", "http://quiet.test/", headers=credential)
        reply = connection.getresponse()
        return outcome_of(reply.status, reply.read())


def _sample(host: Host, box: Container, count: int) -> list[float]:
    """Each lockdown must deny the next request, and each unlock must let it pass again."""
    path, times = f"containers/{box.id}/lockdown", []
    for _ in range(count):
        time.sleep(_PAUSE)
        began = time.perf_counter()
        host.call("PUT", path)
        times.append((time.perf_counter() - began) * 1000)
        locked = _request(box)
        host.call("DELETE", path)
        unlocked = _request(box)
        if not locked.startswith("403") or unlocked != "200":
            raise Failure(f"a request got {locked} under a lockdown, and {unlocked} after it")
    return times


def _upload_slowly(host: Host, wasm: bytes) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(600)
        connection.connect(str(host.state / "control.sock"))
        head = f"PUT /v1/handlers/slow HTTP/1.1\r\nhost: outbound\r\ncontent-length: {len(wasm)}"
        connection.sendall(f"{head}\r\n\r\n".encode())
        size = len(wasm) // _UPLOAD_PIECES + 1
        for start in range(0, len(wasm), size):
            time.sleep(0.5 / _UPLOAD_PIECES)
            connection.sendall(wasm[start : start + size])
        with HTTPResponse(connection) as reply:
            reply.begin()
            if reply.status >= 300:
                raise Failure(f"the upload got {reply.status}: {reply.read()!r}")


@contextmanager
def _uploads(host: Host) -> Iterator[None]:
    """One after another, and each with new code, so that it is compiled."""
    module, stop = build(Path(__file__).with_name("spin.c")), Event()

    def upload() -> None:
        for copies in range(_COPIES, _COPIES + 1000):
            _upload_slowly(host, repeat_functions(module, copies))
            if stop.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        uploading = pool.submit(upload)
        try:
            yield
        finally:
            stop.set()
        uploading.result()


def measure_lockdown(count: int) -> None:
    rows = []
    with start_host("lockdown") as (host, box, token):
        neighbours: list[tuple[str, AbstractContextManager[None]]] = [
            ("is idle", nullcontext()),
            *((case.title, noise_of(host, case, 600, token)) for case in make_cases()),
            ("uploads a handler slowly", _uploads(host)),
        ]
        for title, neighbour in neighbours:
            host.settled_cpu_seconds()
            with neighbour:
                times = _sample(host, box, count)
            p50, p99 = percentile(times, 50), percentile(times, 99)
            figures = (f"{ms:.1f}" for ms in (p50, p99, max(times)))
            rows.append([title, *figures, verdict(p99 < TARGET_MS)])
    print_table(
        f"A lockdown from call to reply, in ms, over {count} calls. The target is a p99 under"
        f" {TARGET_MS} ms.",
        ["The neighbour", "p50", "p99", "Most", "Target"],
        rows,
    )
