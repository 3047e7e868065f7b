"""The host's memory for containers that do nothing, and for streams that stay open."""

import ctypes
import os
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from rig.failure import Failure
from rig.host import Host, Sidecar
from rig.report import print_table, verdict

from peers import ours, wire
from peers.options import Options
from peers.setting import API, BULK, LOAD_CORE, QUICK_CURVE

CLONE_NEWNET = 0x40000000
# An instance, and a connection to an origin, is dropped after 20 to 40 idle seconds.
IDLE_SECONDS = 42
STREAMING_CONTAINERS = 10
FIELDS = ("RssAnon", "VmRSS")


class Workload:
    """A client in a container that is attached for it."""

    def __init__(self, stack: ExitStack, host: Host, id: str) -> None:
        container = host.register(id, ours.POLICY)
        self.sidecar = stack.enter_context(Sidecar(host, container, LOAD_CORE))
        self.tls = ssl.create_default_context(cadata=container.ca_pem)
        self.tls.set_ecdh_curve(QUICK_CURVE)

    def _connect(self, host: str) -> socket.socket:
        with open(self.sidecar.namespace) as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                raise Failure(f"cannot enter a container: {os.strerror(ctypes.get_errno())}")
        connection = socket.create_connection((host, 443), 60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def send(self, host: str, path: str) -> socket.socket:
        # A thread of its own, as that stays in the container's namespace.
        with ThreadPoolExecutor(1) as thread:
            plain = thread.submit(self._connect, host).result()
        connection = self.tls.wrap_socket(plain, server_hostname=host)
        connection.sendall(wire.request(path, host))
        return connection

    def get(self, host: str, path: str = "/") -> None:
        with self.send(host, path) as connection:
            wire.read_reply(connection)


def memory(host: Host) -> list[int]:
    host.settled_cpu_seconds()
    return [host.memory_kib(field) for field in FIELDS]


def row(title: str, before: list[int], after: list[int], count: int, under: int) -> list[str]:
    each = [(now - then) / count for then, now in zip(before, after, strict=True)]
    return [title, *(f"{kib:.1f}" for kib in each), verdict(max(each) < under)]


def run_attached(options: Options) -> None:
    count = options.sized(1000)
    wait = options.sized(IDLE_SECONDS)
    with ExitStack() as stack:
        host = stack.enter_context(ours.start_host("attached", 3129))
        Workload(stack, host, "first").get(API)
        before = memory(host)
        workloads = [Workload(stack, host, f"box-{number}") for number in range(count)]
        rows = [row("Attached", before, memory(host), count, 256)]
        for workload in workloads:
            workload.get(API)
        rows.append(row("Just after a TLS request from each", before, memory(host), count, 256))
        time.sleep(wait)
        rows.append(row(f"{wait} s later", before, memory(host), count, 256))
    print_table(
        f"The host's memory for each of {count:,} idle containers, in KiB:",
        ["When", *FIELDS, "Under 256"],
        rows,
    )


def run_streams(options: Options) -> None:
    count = options.sized(5000)
    with ExitStack() as stack:
        # If streams held instances, only a few could be opened.
        limits = "[limits]\nhandlerMemoryMb = 8\nhostHandlerMemoryMb = 16\n"
        host = stack.enter_context(ours.start_host("streams", 3129, limits))
        workloads = [Workload(stack, host, f"box-{n}") for n in range(STREAMING_CONTAINERS)]
        for workload in workloads:
            workload.get(BULK, "/bytes/1")
        before = memory(host)
        streams = []
        for number in range(count):
            stream = stack.enter_context(workloads[number % len(workloads)].send(BULK, "/events"))
            wire.read_until(stream, wire.FIRST_EVENT, wire.read_success(stream).rest)
            streams.append(stream)
        after = memory(host)
        workloads[0].get(BULK, "/finish")
        for stream in streams:
            wire.read_until(stream, wire.LAST_EVENT)
    print_table(
        "The host's memory for each open event stream, in KiB, with 16 MiB for Wasm instances:",
        ["Streams", *FIELDS, "Under 64"],
        [row(f"{count:,}", before, after, count, 64)],
    )
