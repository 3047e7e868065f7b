"""The inputs that grow. Each function prepares one size, and returns the work to measure."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

from outbound_harness import CHECKOUT, Container, Server
from rig import wire
from rig.setup import build_handler
from rig.wasm import repeat_functions

ORIGIN = "a.test"
Work = Callable[[], None]
AT_ONCE = 64
HEADS = 5 * AT_ONCE
INJECT = {"handler": "injectSecret", "params": {"secret": "TOKEN", "header": "x-auth-token"}}
APPROVAL = {"handler": "requireApproval"}
MEASURING = {"handler": "rateLimit", "params": {"limit": 1 << 40, "sum": "bytes"}}


def register(server: Server, name: str = "box", guards: Sequence[object] = ()) -> Container:
    return server.register(name, {"allowedHosts": [ORIGIN], "outbound": INJECT, "guards": guards})


def _send(server: Server, request: bytes, wanted: str = "200") -> None:
    with wire.to_proxy(server) as connection:
        connection.sendall(request)
        wire.expect(connection, wanted)


def warm_up(server: Server) -> None:
    """Loads each stock handler that is used, so that no figure includes the loading."""
    box = register(server, "warm", [MEASURING, APPROVAL])
    _send(server, wire.proxy_head(box, ORIGIN))
    server.call("PUT", "containers/warm/outbound-handler", {"handler": "respond"})
    _send(server, wire.proxy_head(box, ORIGIN))


def _heads(server: Server, lines: list[str]) -> Work:
    request = wire.proxy_head(register(server), ORIGIN, *lines)

    def work() -> None:
        with ExitStack() as stack:
            connections = [stack.enter_context(wire.to_proxy(server)) for _ in range(AT_ONCE)]
            for _ in range(HEADS // AT_ONCE):
                for connection in connections:
                    connection.sendall(request)
                for connection in connections:
                    wire.expect(connection)

    return work


def header_lines(server: Server, count: int) -> Work:
    return _heads(server, [f"x-header-{index}: {'v' * 24}" for index in range(count)])


def header_bytes(server: Server, kib: int) -> Work:
    return _heads(server, [f"x-header-{index}: {'v' * (kib * 256)}" for index in range(4)])


def approved_body(server: Server, mib: int) -> Work:
    box = register(server, guards=[APPROVAL])
    request = wire.proxy_head(box, ORIGIN, f"content-length: {mib << 20}", method="POST") + bytes(
        mib << 20
    )
    return lambda: _send(server, request, "403 approval-required")


def measured_body(server: Server, mib: int) -> Work:
    head = wire.proxy_head(
        register(server, guards=[MEASURING]), ORIGIN, "transfer-encoding: chunked", method="PUT"
    )
    request = head + (b"10000\r\n" + bytes(1 << 16) + b"\r\n") * (16 * mib) + b"0\r\n\r\n"
    return lambda: _send(server, request)


def _change(server: Server, route: str, value: object) -> Work:
    """Changes the policy, and sends the first request under the new policy."""
    request, body = wire.proxy_head(register(server), ORIGIN), json.dumps(value).encode()

    def work() -> None:
        with server.connect() as connection:
            connection.sendall(wire.api_head(f"containers/box/{route}", len(body)) + body)
            wire.expect(connection)
        _send(server, request)

    return work


def params(server: Server, kib: int) -> Work:
    binding = {"handler": "respond", "params": {"body": "x" * (kib << 10)}}
    return _change(server, "outbound-handler", binding)


def patterns(count: int) -> list[str]:
    """Names, suffixes, other globs and CIDR blocks, in equal parts."""
    forms = ("h{0}.test", "*.d{0}.test", "api-*.g{0}.test", "2001:db8:{1:x}:{2:x}::/64")
    return [forms[index % 4].format(index, *divmod(index, 1 << 16)) for index in range(count)]


def allowed_hosts(server: Server, count: int) -> Work:
    return _change(server, "allowed-hosts", [*patterns(count - 1), ORIGIN])


def rules_by_host(server: Server, count: int) -> Work:
    rules = {
        pattern: {"handler": "respond", "params": {"body": pattern}} for pattern in patterns(count)
    }
    return _change(server, "outbound-by-host", rules)


@cache
def _module() -> bytes:
    return build_handler(CHECKOUT / "tests/bench/handler.c")


def wasm(server: Server, kib: int) -> Work:
    one_copy = len(repeat_functions(_module(), 2)) - len(_module())
    module = repeat_functions(_module(), 1 + round(((kib << 10) - len(_module())) / one_copy))
    return lambda: server.call("PUT", "handlers/large", module)


def containers(server: Server, count: int) -> Work:
    def work() -> None:
        for index in range(count):
            _send(server, wire.proxy_head(register(server, f"box-{index}"), ORIGIN))

    return work


@dataclass(frozen=True)
class Size:
    title: str
    usual: int
    prepare: Callable[[Server, int], Work]


SIZES = (
    Size("Header lines", 20, header_lines),
    Size("Header KiB", 8, header_bytes),
    Size("Body MiB, for approval", 4, approved_body),
    Size("Body MiB, for `rateLimit`", 4, measured_body),
    Size("Params KiB", 64, params),
    Size("Allowed hosts", 1000, allowed_hosts),
    Size("Rules by host", 500, rules_by_host),
    Size("Wasm KiB", 200, wasm),
    Size("Containers", 50, containers),
)
