"""The command line."""

import argparse
from dataclasses import dataclass

PROXIES = ("nginx", "workerd", "mitmproxy", "captured", "explicit")
GROUPS = {
    "requests": ("plain", "tls", "h2"),
    "handshakes": ("handshakes",),
    "body": ("body",),
    "scale": ("rules", "containers"),
    "idle": ("attached", "streams"),
}


@dataclass(frozen=True)
class Options:
    parts: list[str]
    proxies: list[str]
    rounds: int
    seconds: float
    quick: bool

    def sized(self, count: int) -> int:
        """A count as the targets state it, or a tenth for a trial."""
        return count // 10 if self.quick else count


def parse_options() -> Options:
    groups = "; ".join(
        name if len(parts) == 1 else f"{name}, or of it {', '.join(parts)}"
        for name, parts in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="scripts/bench-peers", epilog="docs/performance.md has the method."
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{groups}; by default all")
    parser.add_argument("--rounds", type=int, metavar="N", help="5 by default")
    parser.add_argument("--seconds", type=float, metavar="S", help="of each load; 1.5 by default")
    parser.add_argument(
        "--only",
        metavar="PROXY,...",
        default=",".join(PROXIES),
        help=f"of {', '.join(PROXIES)}; the last two are ways into outbound",
    )
    parser.add_argument(
        "--quick", action="store_true", help="a trial: one short round, and a tenth of each count"
    )
    given = parser.parse_intermixed_args()

    known = [part for parts in GROUPS.values() for part in parts]
    parts = [part for name in given.parts or GROUPS for part in GROUPS.get(name, (name,))]
    proxies = given.only.split(",")
    if unknown := [part for part in parts if part not in known]:
        parser.error(f"no part is called {unknown[0]!r}; there are: {groups}")
    if unknown := [proxy for proxy in proxies if proxy not in PROXIES]:
        parser.error(f"no proxy is called {unknown[0]!r}; there are: {', '.join(PROXIES)}")
    rounds, seconds = (1, 0.3) if given.quick else (5, 1.5)
    rounds = rounds if given.rounds is None else given.rounds
    seconds = seconds if given.seconds is None else given.seconds
    if rounds < 1 or not 0 < seconds <= 60:
        parser.error("give --rounds from 1 up, and --seconds above 0 and up to 60")
    return Options(
        parts, [name for name in PROXIES if name in proxies], rounds, seconds, given.quick
    )
