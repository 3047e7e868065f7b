"""Formats figures and Markdown tables."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence


def percentile(values: Iterable[float], percent: float) -> float:
    """Uses the nearest rank."""
    ordered = sorted(values)
    return ordered[max(math.ceil(len(ordered) * percent / 100), 1) - 1]


def p50_p99(values: Sequence[float], decimals: int = 1) -> list[str]:
    return [f"{percentile(values, percent):,.{decimals}f}" for percent in (50, 99)]


def median(values: Sequence[float], decimals: int = 0) -> str:
    return f"{statistics.median(values):,.{decimals}f}" if values else ""


def spread(values: Sequence[float], decimals: int = 2) -> str:
    """The median and the range: `20.2 (16.7 to 21.8)`."""
    least, most = (f"{value:,.{decimals}f}" for value in (min(values), max(values)))
    return median(values, decimals) + (f" ({least} to {most})" if len(values) > 1 else "")


def ratio(values: Sequence[float], base: Sequence[float]) -> str:
    """Divides within each round, so that a slow period of the machine affects both sides."""
    return spread([value / other for value, other in zip(values, base, strict=True)])


def listed(counts: Counter[str]) -> str:
    return "; ".join(f"{what}: {count:,}" for what, count in counts.most_common()) or "none"


def print_table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [f"## {title}", "", line(head), "|---" * len(head) + "|", *map(line, rows), ""]
    print("\n".join(lines), flush=True)
