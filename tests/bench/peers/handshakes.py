"""A new TLS connection for each request."""

from statistics import harmonic_mean

from rig.report import print_table, spread

from peers.load import Meter, Work, interleaved, send
from peers.options import Options
from peers.ours import leaf_curve
from peers.proxies import Proxies
from peers.setting import CONNECTIONS
from peers.targets import ratio

WORK = Work("A full TLS handshake for each request", "https", flags=["--header=connection: close"])


class HandshakeMeter(Meter):
    def send(self, count: int) -> float:
        """h2load resumes its session when it connects again, so each of its runs connects once."""
        return harmonic_mean(
            send(self.proxy.way, self.work, CONNECTIONS, CONNECTIONS)
            for _ in range(count // CONNECTIONS)
        )


def run(options: Options, proxies: Proxies) -> None:
    meters = [
        HandshakeMeter(proxy, WORK, options.seconds) for proxy in proxies.among("nginx", "captured")
    ]
    for meter in interleaved(options.rounds, meters):
        meter.measure()
    nginx = next((meter.micros for meter in meters if not meter.proxy.is_ours), None)
    print_table(
        f"{WORK.title}, with X25519 and a key of ECDSA {leaf_curve()}:",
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
