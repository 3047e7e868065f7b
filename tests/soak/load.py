"""The workload: `NAME SECONDS PAUSE`. It prints a `Result` for each request."""

import itertools
import os
import random
import ssl
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from http.client import HTTPConnection, HTTPSConnection, IncompleteRead
from threading import Event

from rig.client import NETWORK_ERRORS, emit, outcome_of, stop_signal

from soak.protocol import EVENTS, ORIGIN, REFUSING, SECRET, UPLOAD_BYTES, Result

TIMEOUT = 20
USUAL = ("echo", "echo", "upload")
FAULTS = ("trap", "reset", "refuse", "cut", "leave")


def _fault(kind: str, request_id: str, outcome: str, head: bytes, body: bytes) -> str | None:
    if SECRET.search(head + body):
        return "the reply contains a secret's value"
    if outcome != "200":
        return None
    if f"x-request-id: {request_id}\n".encode() not in head:
        return "the reply is another request's"
    if body.count(f"{request_id} ".encode()) != (EVENTS if kind == "stream" else 1):
        return "the body is not the origin's"
    return None


def _request(connection: HTTPConnection, name: str, kind: str, transport: str) -> Result:
    started = time.monotonic_ns()
    request_id = f"{name}/{started}"
    head = body = b""
    try:
        method, sent = ("POST", bytes(UPLOAD_BYTES)) if kind == "upload" else ("GET", None)
        connection.request(method, f"/{kind}", sent, {"x-request-id": request_id})
        with connection.getresponse() as reply:
            head = "".join(f"{key}: {value}\n" for key, value in reply.getheaders()).encode()
            if kind == "leave" and reply.status == 200:
                body, outcome = reply.readline(), "left"
            else:
                body = reply.read()
                outcome = outcome_of(reply.status, body)
    except IncompleteRead as error:
        body, outcome = error.partial, "cut"
    except NETWORK_ERRORS as error:
        outcome = "no answer" if isinstance(error, TimeoutError) else "closed"
    if not outcome[0].isdigit():
        connection.close()
    fault = _fault(kind, request_id, outcome, head, body)
    return Result(kind, transport, started, time.monotonic_ns(), outcome, fault)


def _request_loop(
    name: str, stop: Event, is_tls: bool, keep_alive: bool, kinds: Sequence[str], pause: float
) -> None:
    context = ssl.create_default_context(cafile=os.environ["OUTBOUND_CA_FILE"])
    transport = (
        f"{'TLS' if is_tls else 'plain'}, {'keep-alive' if keep_alive else 'new connection'}"
    )
    connections = {
        host: HTTPSConnection(host, timeout=TIMEOUT, context=context)
        if is_tls
        else HTTPConnection(host, timeout=TIMEOUT)
        for host in (ORIGIN, REFUSING)
    }
    for kind in itertools.cycle(kinds):
        if stop.wait(pause * random.uniform(0.5, 1.5)):
            return
        connection = connections[REFUSING if kind == "refuse" else ORIGIN]
        emit(asdict(_request(connection, name, kind, transport)))
        if not keep_alive:
            connection.close()


def main(name: str, seconds: float, pause: float) -> None:
    stop = stop_signal(seconds)
    loops = (
        (True, USUAL, pause),
        (False, USUAL, 6 * pause),
        (True, ["stream"], 4 * pause),
        (True, FAULTS, 3 * pause),
        (True, ["hang"], 10 * pause),
    )
    with ThreadPoolExecutor(2 * len(loops)) as pool:
        running = [
            pool.submit(_request_loop, name, stop, is_tls, *loop)
            for is_tls in (False, True)
            for loop in loops
        ]
    for finished in running:
        finished.result()


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), float(sys.argv[3]))
