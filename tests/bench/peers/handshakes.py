"""A new TLS connection for each request. h2load resumes no session, so each handshake is full."""

from rig.report import print_table, spread

from peers.load import Meter, Work, interleaved
from peers.options import Options
from peers.proxies import Proxies
from peers.targets import ratio

WORK = Work("A new TLS connection for each request", "https", flags=["--header=connection: close"])


def run(options: Options, proxies: Proxies) -> None:
    meters = [Meter(proxy, WORK, options.seconds) for proxy in proxies.among("nginx", "captured")]
    for meter in interleaved(options.rounds, meters):
        meter.measure()
    nginx = next((meter.micros for meter in meters if not meter.proxy.is_ours), None)
    print_table(
        f"{WORK.title}:",
        ["Proxy", "CPU, µs", "Connections a second", "Of nginx's CPU, at most 1"],
        (
            [
                meter.proxy.title,
                spread(meter.micros, 0),
                spread(meter.rates, 0),
                ratio(meter.micros, nginx, 1) if meter.proxy.is_ours else "",
            ]
            for meter in meters
        ),
    )
