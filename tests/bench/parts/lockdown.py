"""How long a lockdown takes beside each noisy neighbour, and during the upload of a handler."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Event

from outbound_harness import Container, Failure, Server
from rig import wire
from rig.report import p50_p99, print_table
from rig.setup import Options, build_handler, milliseconds, settled_cpu_seconds
from rig.wasm import repeat_functions

from parts.neighbour import SPIN, make_cases, noise_of, start_with_quiet_container

_PAUSE = 0.01
_UPLOAD_PIECES = 20
# Enough copies of the code that compiling it takes longer than sending it.
_COPIES = 20


def _request(server: Server, box: Container) -> str:
    with wire.to_proxy(server) as connection:
        connection.sendall(wire.proxy_head(box, "quiet.test"))
        return wire.read_outcome(connection)


def _sample(server: Server, box: Container, count: int) -> list[float]:
    """Each lockdown must deny the next request, and each unlock must let it pass again."""
    path, times = f"containers/{box.id}/lockdown", []
    for _ in range(count):
        time.sleep(_PAUSE)
        times.append(milliseconds(server.call, "PUT", path))
        locked = _request(server, box)
        server.call("DELETE", path)
        unlocked = _request(server, box)
        if not locked.startswith("403") or unlocked != "200":
            raise Failure(f"a request got {locked} under a lockdown, and {unlocked} after it")
    return times


def _upload_slowly(server: Server, wasm: bytes) -> None:
    with server.connect() as connection:
        connection.sendall(wire.api_head("handlers/slow", len(wasm)))
        size = len(wasm) // _UPLOAD_PIECES + 1
        for start in range(0, len(wasm), size):
            time.sleep(0.5 / _UPLOAD_PIECES)
            connection.sendall(wasm[start : start + size])
        if not (outcome := wire.read_outcome(connection)).startswith("2"):
            raise Failure(f"the upload got {outcome}")


@contextmanager
def _uploads(server: Server) -> Iterator[None]:
    """Uploads handlers one after another. Each has new code, so that it must be compiled."""
    module, stop = build_handler(SPIN), Event()

    def upload() -> None:
        for copies in range(_COPIES, _COPIES + 1000):
            _upload_slowly(server, repeat_functions(module, copies))
            if stop.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        uploading = pool.submit(upload)
        try:
            yield
        finally:
            stop.set()
        uploading.result()


def run(options: Options) -> None:
    rows = []
    with start_with_quiet_container("lockdown") as (server, box, token):
        neighbours: list[tuple[str, AbstractContextManager[None]]] = [
            ("is idle", nullcontext()),
            *((case.title, noise_of(server, case, 600, token)) for case in make_cases()),
            ("uploads handlers slowly", _uploads(server)),
        ]
        for title, neighbour in neighbours:
            settled_cpu_seconds(server)
            with neighbour:
                rows.append([title, *p50_p99(_sample(server, box, options.sized(200)))])
    print_table("Lockdown", ["The neighbour", "p50, ms", "p99, ms"], rows)
