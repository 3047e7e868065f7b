"""The CPU time that many rules, or many containers, add to a request."""

import itertools
import socket
import time
from collections import deque
from contextlib import ExitStack
from functools import partial
from ipaddress import IPv4Address, IPv6Address

from rig import proxies, wire
from rig.load import CONNECTIONS, PLAIN, Meter
from rig.origins import API, start_origins
from rig.report import median, print_table, ratio
from rig.setup import Options, cpu_micros, interleaved


def pattern(number: int) -> str:
    """Of every ten, five are names, three are globs and two are CIDR blocks. None matches."""
    domain = f"vendor{number}.test"
    return (
        domain,
        f"*.{domain}",
        f"{IPv4Address('10.0.0.0') + (number << 8)}/24",
        f"api.{domain}",
        f"api-*.{domain}",
        f"cdn.eu.{domain}",
        f"{IPv6Address('2001:db8::') + (number << 80)}/48",
        f"git.{domain}:443",
        f"*.svc.{domain}",
        f"www.{domain}",
    )[number % 10]


def policy(rules: int) -> object:
    """40 % are rules by host, 40 % allowed hosts and 20 % denied hosts. A glob matches."""
    patterns = map(pattern, itertools.count())
    by_host, allowed, denied = (
        list(itertools.islice(patterns, count))
        for count in (rules * 2 // 5 - 1, rules * 2 // 5 - 1, rules // 5)
    )
    return {
        "outboundByHost": dict.fromkeys([*by_host, proxies.HOSTS], proxies.INJECT),
        "allowedHosts": [*allowed, proxies.HOSTS],
        "deniedHosts": denied,
    }


def by_rules(options: Options, many: int) -> list[list[float]]:
    with ExitStack() as stack:
        server = stack.enter_context(proxies.start_outbound("rules"))
        meters = [
            Meter(proxies.captured(stack, server, policy(n), f"rules-{n}"), PLAIN, options.seconds)
            for n in (10, many)
        ]
        for meter in interleaved(options.rounds, meters):
            meter.measure()
    return [meter.micros for meter in meters]


class Clients:
    """A server, and connections to its explicit proxy that are divided among its containers."""

    def __init__(self, stack: ExitStack, containers: int, connections: int) -> None:
        self.server = stack.enter_context(proxies.start_outbound(f"containers-{containers}"))
        self.micros: list[float] = []
        boxes = [self.server.register(f"box-{n}", proxies.POLICY) for n in range(containers)]
        self.clients = []
        for box in itertools.islice(itertools.cycle(boxes), connections):
            connection = stack.enter_context(wire.to_proxy(self.server))
            request = wire.proxy_head(box, API)
            # The server closes a connection that is slow to send its credential.
            connection.sendall(request)
            wire.read_reply(connection)
            self.clients.append((connection, request))

    def load(self, seconds: float) -> int:
        """Uses the connections round-robin, 32 at a time. Returns the number of requests."""
        waiting = deque[socket.socket]()
        count = 0
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for connection, request in self.clients:
                if len(waiting) == CONNECTIONS:
                    wire.read_reply(waiting.popleft())
                connection.sendall(request)
                waiting.append(connection)
            count += len(self.clients)
        for connection in waiting:
            wire.read_reply(connection)
        return count


def by_containers(options: Options, many: int) -> list[list[float]]:
    with ExitStack() as stack:
        sides = [Clients(stack, containers, many) for containers in (1, many)]
        for side in interleaved(options.rounds, sides):
            # This warms up again, because idle instances and upstream connections are dropped.
            cpu_micros(side.server, partial(side.load, options.seconds / 10))
            micros, count = cpu_micros(side.server, partial(side.load, options.seconds))
            side.micros.append(micros / count)
    return [side.micros for side in sides]


def run(options: Options) -> None:
    rules, containers = options.sized(10_000), options.sized(1000, CONNECTIONS + 1)
    with ExitStack() as stack:
        start_origins(stack)
        results = {
            f"{rules:,} rules against 10": by_rules(options, rules),
            f"{containers:,} containers against 1": by_containers(options, containers),
        }
    rows = ([name, median(a), median(b), ratio(b, a)] for name, (a, b) in results.items())
    print_table("Scale", ["Comparison", "Small, µs", "Large, µs", "Ratio"], rows)
