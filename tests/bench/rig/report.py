"""Medians, and Markdown for docs/performance.md."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence


def percentile(values: Iterable[float], percent: float) -> float:
    """By nearest rank."""
    ordered = sorted(values)
    return ordered[max(math.ceil(len(ordered) * percent / 100), 1) - 1]


def spread(values: Sequence[float], decimals: int = 1) -> str:
    """The median, with the least and the most: `20.2 (16.7 to 21.8)`."""
    median, least, most = (
        f"{value:,.{decimals}f}" for value in (statistics.median(values), min(values), max(values))
    )
    return f"{median} ({least} to {most})"


def listed(counts: Counter[str]) -> str:
    return "; ".join(f"{what}: {count:,}" for what, count in counts.most_common()) or "none"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def print_table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [title, "", line(head), "|---" * len(head) + "|", *map(line, rows), ""]
    print("\n".join(lines), flush=True)
