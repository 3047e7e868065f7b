"""The server's memory for each idle container and for each open stream."""

import ctypes
import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from outbound_harness import Failure, Server
from rig import proxies, wire
from rig.origins import API, BULK, FAST_CURVE, start_origins
from rig.report import print_table
from rig.setup import Options, Sidecar, memory_mib, settled_cpu_seconds

CLONE_NEWNET = 0x40000000
STREAMING_CONTAINERS = 10


class Client:
    """A TLS client inside an attached container of its own."""

    def __init__(self, stack: ExitStack, server: Server, id: str) -> None:
        container = server.register(id, proxies.POLICY)
        self.sidecar = stack.enter_context(Sidecar(server, container))
        self.tls = ssl.create_default_context(cadata=container.ca_pem)
        self.tls.set_ecdh_curve(FAST_CURVE)

    def _connect(self, host: str) -> socket.socket:
        with open(self.sidecar.namespace) as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                raise Failure(f"cannot enter a container: {os.strerror(ctypes.get_errno())}")
        connection = socket.create_connection((host, 443), 60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def send(self, host: str, path: str) -> socket.socket:
        # This uses a new thread, because the thread remains in the container's namespace.
        with ThreadPoolExecutor(1) as thread:
            plain = thread.submit(self._connect, host).result()
        connection = self.tls.wrap_socket(plain, server_hostname=host)
        connection.sendall(wire.request(path, host))
        return connection

    def get(self, host: str, path: str = "/") -> None:
        with self.send(host, path) as connection:
            wire.read_reply(connection)


def rss_kib(server: Server) -> float:
    settled_cpu_seconds(server)
    return memory_mib(server) * 1024


def per_container(count: int) -> dict[str, float]:
    with ExitStack() as stack:
        server = stack.enter_context(proxies.start_outbound("attached"))
        Client(stack, server, "first").get(API)
        before = rss_kib(server)
        clients = [Client(stack, server, f"box-{number}") for number in range(count)]
        idle = rss_kib(server)
        for client in clients:
            client.get(API)
        return {
            f"{count:,} idle containers": (idle - before) / count,
            "The same, just after one TLS request each": (rss_kib(server) - before) / count,
        }


def per_stream(count: int) -> dict[str, float]:
    with ExitStack() as stack:
        # With these limits, only a few streams could open if each one held a Wasm instance.
        limits = "[limits]\nhandlerMemoryMb = 8\nhostHandlerMemoryMb = 16\n"
        server = stack.enter_context(proxies.start_outbound("streams", limits))
        clients = [Client(stack, server, f"box-{n}") for n in range(STREAMING_CONTAINERS)]
        for client in clients:
            client.get(BULK, "/bytes/1")
        before, streams = rss_kib(server), []
        for number in range(count):
            stream = stack.enter_context(clients[number % len(clients)].send(BULK, "/events"))
            wire.read_until(stream, wire.FIRST_EVENT, wire.read_success(stream).rest)
            streams.append(stream)
        added = rss_kib(server) - before
        clients[0].get(BULK, "/finish")
        for stream in streams:
            wire.read_until(stream, wire.LAST_EVENT)
    return {f"{count:,} open event streams": added / count}


def run(options: Options) -> None:
    with ExitStack() as stack:
        start_origins(stack)
        # With a hard limit of 20,000 open files, the server refuses 5,000 streams.
        figures = per_container(options.sized(1000)) | per_stream(options.sized(2000))
    rows = ([title, f"{kib:.0f}"] for title, kib in figures.items())
    print_table("Memory", ["Load", "RSS for each, KiB"], rows)
