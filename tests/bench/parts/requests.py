"""The CPU time and the latency of small requests, through outbound and through other proxies."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import harmonic_mean

from rig import proxies
from rig.load import CONNECTIONS, PLAIN, Meter, Proxy, Work, latencies, send
from rig.origins import API_HTTP2_PORT, API_PORTS, AUTHORIZATION, start_origins
from rig.report import median, percentile, print_table, ratio
from rig.setup import Options, interleaved

WORKS = (PLAIN, Work("TLS", "https"), Work("TLS, HTTP/2", "https", http2=True))
HANDSHAKE = Work("TLS handshake", "https", flags=["--header=connection: close"])


class HandshakeMeter(Meter):
    def send(self, count: int) -> float:
        """h2load resumes its TLS session when it reconnects, so each run connects only once."""
        return harmonic_mean(
            send(self.proxy.client, self.work, CONNECTIONS, CONNECTIONS)
            for _ in range(count // CONNECTIONS)
        )


def direct(work: Work) -> list[str]:
    client = proxies.to_ports(API_PORTS["http"], API_PORTS["https"], API_HTTP2_PORT)
    return [*client(work), f"--header=authorization: {AUTHORIZATION}"]


def measure(options: Options, compared: list[Proxy], work: Work) -> list[list[str]]:
    """The first proxy is the base of the ratios."""
    kind = HandshakeMeter if work is HANDSHAKE else Meter
    meters = [kind(proxy, work, options.seconds) for proxy in compared]
    added = defaultdict[tuple[Meter, int], list[float]](list)
    for meter in interleaved(options.rounds, meters):
        meter.measure()
    for meter in interleaved(0 if work is HANDSHAKE else options.rounds, meters):
        count = min(options.sized(1000), round(meter.rates[0]))
        without = latencies(direct, work, count)
        through = latencies(meter.proxy.client, work, count)
        for rank in (50, 99):
            added[meter, rank].append(percentile(through, rank) - percentile(without, rank))
    return [
        [
            work.title if meter is meters[0] else "",
            meter.proxy.title,
            median(meter.micros),
            "" if meter is meters[0] else ratio(meter.micros, meters[0].micros),
            *(median(added[meter, rank]) for rank in (50, 99)),
        ]
        for meter in meters
    ]


def run(options: Options) -> None:
    with ExitStack() as stack:
        start_origins(stack)
        server = stack.enter_context(proxies.start_outbound("outbound"))
        nginx, workerd = proxies.nginx(stack), proxies.workerd(stack)
        captured = proxies.captured(stack, server)
        every = [nginx, captured, proxies.explicit(server), workerd, proxies.mitmproxy(stack)]
        rows = []
        for work in WORKS:
            able = [proxy for proxy in every if not (work.http2 and proxy is workerd)]
            rows += measure(options, able, work)
        rows += measure(options, [nginx, captured], HANDSHAKE)
    head = ["Request", "Proxy", "CPU, µs", "Ratio to nginx", "Added p50, µs", "Added p99, µs"]
    print_table("Requests", head, rows)
