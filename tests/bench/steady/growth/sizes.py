"""The kinds of work that grow. Each prepares for a size, and returns the part that is measured."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rig.host import Container, Host

from steady.growth import wire
from steady.growth.wasm import repeat_functions
from steady.guest import build

Work = Callable[[], None]
AT_ONCE = 64
HEADS = 5 * AT_ONCE
INJECT = {"handler": "injectSecret", "params": {"secret": "TOKEN", "header": "x-auth-token"}}
APPROVAL = {"handler": "requireApproval"}
MEASURING = {"handler": "rateLimit", "params": {"limit": 1 << 40, "sum": "bytes"}}


def register(host: Host, name: str = "box", guards: Sequence[object] = ()) -> Container:
    return host.register(
        name, {"allowedHosts": [wire.ORIGIN], "outbound": INJECT, "guards": guards}
    )


def _send(host: Host, request: bytes, wanted: str = "200") -> None:
    with wire.to_proxy(host) as connection:
        connection.sendall(request)
        wire.expect(connection, wanted)


def warm_up(host: Host) -> None:
    """Loads each stock handler that is used, so that no figure has its compilation."""
    box = register(host, "warm", [MEASURING, APPROVAL])
    _send(host, wire.proxy_head(box))
    host.call("PUT", "containers/warm/outbound-handler", {"handler": "respond"})
    _send(host, wire.proxy_head(box))


def _heads(host: Host, lines: list[str]) -> Work:
    request = wire.proxy_head(register(host), lines)

    def work() -> None:
        with ExitStack() as stack:
            connections = [stack.enter_context(wire.to_proxy(host)) for _ in range(AT_ONCE)]
            for _ in range(HEADS // AT_ONCE):
                for connection in connections:
                    connection.sendall(request)
                for connection in connections:
                    wire.expect(connection)

    return work


def header_lines(host: Host, count: int) -> Work:
    return _heads(host, [f"x-header-{index}: {'v' * 24}" for index in range(count)])


def header_bytes(host: Host, kib: int) -> Work:
    return _heads(host, [f"x-header-{index}: {'v' * (kib * 256)}" for index in range(4)])


def approved_body(host: Host, mib: int) -> Work:
    box = register(host, guards=[APPROVAL])
    request = wire.proxy_head(box, [f"content-length: {mib << 20}"], "POST") + bytes(mib << 20)
    return lambda: _send(host, request, "403 approval-required")


def measured_body(host: Host, mib: int) -> Work:
    head = wire.proxy_head(
        register(host, guards=[MEASURING]), ["transfer-encoding: chunked"], "PUT"
    )
    request = head + (b"10000\r\n" + bytes(1 << 16) + b"\r\n") * (16 * mib) + b"0\r\n\r\n"
    return lambda: _send(host, request)


def _change(host: Host, route: str, value: object) -> Work:
    """A change of policy, and the first request under it."""
    request, body = wire.proxy_head(register(host)), json.dumps(value).encode()

    def work() -> None:
        with wire.to_api(host) as connection:
            connection.sendall(wire.api_head(f"containers/box/{route}", len(body)) + body)
            wire.expect(connection)
        _send(host, request)

    return work


def params(host: Host, kib: int) -> Work:
    binding = {"handler": "respond", "params": {"body": "x" * (kib << 10)}}
    return _change(host, "outbound-handler", binding)


def patterns(count: int) -> list[str]:
    """Names, suffixes, other globs and blocks, in equal parts."""
    forms = ("h{0}.test", "*.d{0}.test", "api-*.g{0}.test", "2001:db8:{1:x}:{2:x}::/64")
    return [forms[index % 4].format(index, *divmod(index, 1 << 16)) for index in range(count)]


def allowed_hosts(host: Host, count: int) -> Work:
    return _change(host, "allowed-hosts", [*patterns(count - 1), wire.ORIGIN])


def rules_by_host(host: Host, count: int) -> Work:
    rules = {
        pattern: {"handler": "respond", "params": {"body": pattern}} for pattern in patterns(count)
    }
    return _change(host, "outbound-by-host", rules)


@cache
def _module() -> bytes:
    return build(Path(__file__).parents[2] / "handler.c")


def wasm(host: Host, kib: int) -> Work:
    one_copy = len(repeat_functions(_module(), 2)) - len(_module())
    module = repeat_functions(_module(), 1 + round(((kib << 10) - len(_module())) / one_copy))
    return lambda: host.call("PUT", "handlers/large", module)


def containers(host: Host, count: int) -> Work:
    def work() -> None:
        for index in range(count):
            _send(host, wire.proxy_head(register(host, f"box-{index}")))

    return work


@dataclass(frozen=True)
class Size:
    title: str
    usual: int
    prepare: Callable[[Host, int], Work]


SIZES = (
    Size(f"Header lines, in {HEADS} requests", 20, header_lines),
    Size(f"KiB of headers, in {HEADS} requests", 8, header_bytes),
    Size("MiB of a body held for approval", 4, approved_body),
    Size("MiB of a body held to be measured", 4, measured_body),
    Size("KiB of params", 64, params),
    Size("Patterns in `allowedHosts`", 1000, allowed_hosts),
    Size("Rules by host", 500, rules_by_host),
    Size("KiB of Wasm", 200, wasm),
    Size("Containers", 50, containers),
)
