"""Small replies on connections that stay open."""

from collections import defaultdict

from rig.report import percentile, print_table, spread

from peers.load import Meter, Work, interleaved, latencies
from peers.options import Options
from peers.others import to_ports
from peers.proxies import Proxies
from peers.setting import API_HTTP2_PORT, API_PORTS, AUTHORIZATION
from peers.targets import ratio

WORKS = {
    "plain": Work("Plain HTTP/1.1", "http"),
    "tls": Work("TLS on both sides, HTTP/1.1", "https"),
    "h2": Work("TLS on both sides, HTTP/2 from the client", "https", http2=True),
}
TARGETS = {"nginx": 1.5, "workerd": 1 / 3, "mitmproxy": 1 / 20}


def direct(work: Work) -> list[str]:
    way = to_ports(API_PORTS["http"], API_PORTS["https"], API_HTTP2_PORT)
    return [*way(work), f"--header=authorization: {AUTHORIZATION}"]


def run(options: Options, proxies: Proxies, work: Work) -> None:
    able = [proxy for proxy in proxies.among(*options.proxies) if proxy.has_http2 or not work.http2]
    meters = [Meter(proxy, work, options.seconds) for proxy in able]
    memory = defaultdict[Meter, list[float]](list)
    for meter in interleaved(options.rounds, meters):
        meter.measure()
        memory[meter].append(meter.proxy.process.memory_kib() / 1024)

    added = defaultdict[tuple[Meter, int], list[float]](list)
    for meter in interleaved(options.rounds, meters):
        count = min(options.sized(1000), meter.count)
        without = latencies(direct, work, count)
        through = latencies(meter.proxy.way, work, count)
        for percent in (50, 99):
            added[meter, percent].append(
                percentile(through, percent) - percentile(without, percent)
            )

    print_table(
        f"{work.title}:",
        ["Proxy", "CPU, µs", "Requests a second", "Added p50, µs", "Added p99, µs", "RSS, MiB"],
        (
            [
                meter.proxy.title,
                spread(meter.micros),
                spread(meter.rates, 0),
                spread(added[meter, 50], 0),
                spread(added[meter, 99], 0),
                spread(memory[meter], 0),
            ]
            for meter in meters
        ),
    )
    micros = {meter.proxy.title: meter.micros for meter in meters}
    peers = {peer: most for peer, most in TARGETS.items() if peer in micros}
    ours = [meter for meter in meters if meter.proxy.is_ours]
    if peers and ours:
        print_table(
            "Its CPU as a multiple of each peer's:",
            ["Proxy", *(f"{peer}, at most {most:.2f}" for peer, most in peers.items())],
            (
                [meter.proxy.title, *(ratio(meter.micros, micros[p], peers[p]) for p in peers)]
                for meter in ours
            ),
        )
