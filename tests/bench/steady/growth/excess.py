"""Requests that are far past a default limit."""

import itertools
import json
import socket
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from rig.host import Host

from steady.growth import sizes, wire


@dataclass(frozen=True)
class Excess:
    title: str
    connect: Callable[[Host], socket.socket]
    pieces: Iterable[bytes]


def _zeros(head: bytes, mib: int) -> list[bytes]:
    return [head, *itertools.repeat(bytes(1 << 20), mib)]


def _call(title: str, route: str, value: object) -> Excess:
    body = json.dumps(value).encode()
    return Excess(title, wire.to_api, [wire.api_head(f"containers/box/{route}", len(body)), body])


def excesses(host: Host) -> Iterator[Excess]:
    box = sizes.register(host, guards=[sizes.APPROVAL])
    lines = (f"x-{index}: v" for index in range(10_000))
    yield Excess("10,000 header lines", wire.to_proxy, [wire.proxy_head(box, lines)])
    yield Excess("A head of 4 MiB", wire.to_proxy, [wire.proxy_head(box, ["x: " + "v" * 2**22])])
    head = wire.proxy_head(box, [f"content-length: {2 << 30}"], "POST")
    yield Excess("A body of 2 GiB for approval", wire.to_proxy, _zeros(head, 2048))
    binding = {"handler": "respond", "params": {"body": "x" * (40 << 20)}}
    yield _call("40 MiB of params", "outbound-handler", binding)
    yield _call("2,000,000 patterns", "allowed-hosts", sizes.patterns(2_000_000))
    yield _call("A secret of 1 MiB", "secrets/LONG", {"value": "x" * 2**20, "hosts": [wire.ORIGIN]})
    yield Excess("1 GiB of Wasm", wire.to_api, _zeros(wire.api_head("handlers/x", 1 << 30), 1024))
