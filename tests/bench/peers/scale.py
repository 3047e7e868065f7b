"""What many rules, and many containers, add to a request."""

import itertools
import socket
import time
from collections import deque
from contextlib import ExitStack
from functools import partial
from ipaddress import IPv4Address, IPv6Address

from rig.host import Sidecar
from rig.report import print_table, spread

from peers import ours, wire
from peers.load import Meter, cpu_micros, interleaved
from peers.options import Options
from peers.requests import WORKS
from peers.setting import API, CONNECTIONS, LOAD_CORE
from peers.targets import ratio


def print_pair(title: str, few: tuple[int, list[float]], many: tuple[int, list[float]]) -> None:
    print_table(
        f"CPU for each request, by the number of {title.lower()}:",
        [title, "CPU, µs", "Ratio, at most 1.1"],
        [
            [f"{few[0]:,}", spread(few[1]), ""],
            [f"{many[0]:,}", spread(many[1]), ratio(many[1], few[1], 1.1)],
        ],
    )


def pattern(number: int) -> str:
    """Of each ten, five are names, three globs and two blocks. None matches the origin."""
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
    """Two fifths are rules by host, two allowed and one denied. A glob takes the request."""
    patterns = map(pattern, itertools.count())
    by_host, allowed, denied = (
        list(itertools.islice(patterns, count))
        for count in (rules * 2 // 5 - 1, rules * 2 // 5 - 1, rules // 5)
    )
    return {
        "outboundByHost": dict.fromkeys([*by_host, ours.HOSTS], ours.INJECT),
        "allowedHosts": [*allowed, ours.HOSTS],
        "deniedHosts": denied,
    }


def run_rules(options: Options) -> None:
    counts = (10, options.sized(10_000))
    with ExitStack() as stack:
        host = stack.enter_context(ours.start_host("rules", 3129))
        meters = []
        for count in counts:
            container = host.register(f"rules-{count}", policy(count))
            sidecar = stack.enter_context(Sidecar(host, container, LOAD_CORE))
            meters.append(Meter(ours.captured(host, sidecar), WORKS["plain"], options.seconds))
        for meter in interleaved(options.rounds, meters):
            meter.measure()
    print_pair("Rules", (counts[0], meters[0].micros), (counts[1], meters[1].micros))


class Crowd:
    """A host of its own, and connections to its explicit proxy that its containers share."""

    def __init__(self, stack: ExitStack, port: int, containers: int, connections: int) -> None:
        self.host = stack.enter_context(ours.start_host(f"crowd-{containers}", port))
        self.micros: list[float] = []
        boxes = [self.host.register(f"box-{number}", ours.POLICY) for number in range(containers)]
        self.clients = []
        for box in itertools.islice(itertools.cycle(boxes), connections):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            credential = f"proxy-authorization: {box.proxy_authorization}"
            request = wire.request(f"http://{API}/", API, credential)
            # The proxy closes a connection that is slow to show its credential.
            connection.sendall(request)
            wire.read_reply(connection)
            self.clients.append((connection, request))

    def load(self, seconds: float) -> int:
        """Uses each connection in turn, with a fixed number of requests under way, and counts."""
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


def run_containers(options: Options) -> None:
    many = options.sized(1000)
    with ExitStack() as stack:
        crowds = [Crowd(stack, 3129, 1, many), Crowd(stack, 3130, many, many)]
        for crowd in interleaved(options.rounds, crowds):
            # Instances and connections to the origin are dropped when they have been idle.
            cpu_micros(crowd.host, partial(crowd.load, options.seconds / 10))
            micros, count = cpu_micros(crowd.host, partial(crowd.load, options.seconds))
            crowd.micros.append(micros / count)
    print_pair("Containers", (1, crowds[0].micros), (many, crowds[1].micros))
