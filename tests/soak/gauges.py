"""Samples the server's resources over the run, and checks that they do not grow."""

import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from outbound_harness import Server
from rig.setup import descriptors, memory_mib

# Idle instances and connections last up to 40 s, so a shorter run is still warming up.
SHORTEST_SECONDS = 300
FLAT = (
    "Flat means that the median of tenths 9 and 10 is above that of tenths 4 and 5 by no more than"
    " a tenth of it, or than the slack if that is more."
)


@dataclass
class Gauge:
    title: str
    read: Callable[[Server], float]
    slack: float
    tenths: list[list[float]] = field(default_factory=lambda: [[] for _ in range(10)])

    def early(self) -> float:
        return statistics.median(self.tenths[3] + self.tenths[4])

    def late(self) -> float:
        return statistics.median(self.tenths[8] + self.tenths[9])

    def is_flat(self) -> bool:
        return self.late() - self.early() <= max(self.early() / 10, self.slack)


def new_gauges() -> list[Gauge]:
    return [
        Gauge("RssAnon, MiB", lambda server: memory_mib(server, "RssAnon"), 4),
        Gauge("Descriptors", descriptors, 8),
        Gauge("Threads", lambda server: len(os.listdir(f"/proc/{server.pid}/task")), 4),
        Gauge(
            "Mappings", lambda server: Path(f"/proc/{server.pid}/maps").read_text().count("\n"), 32
        ),
    ]
