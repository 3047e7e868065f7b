"""Ratios, beside their targets."""

from collections.abc import Sequence
from statistics import median

from rig.report import spread, verdict


def ratio(ours: Sequence[float], base: Sequence[float] | None, most: float) -> str:
    """The median of the rounds' own ratios, which a slow minute of the machine moves least."""
    if not ours or not base:
        return ""
    ratios = [mine / theirs for mine, theirs in zip(ours, base, strict=True)]
    return f"{spread(ratios, 3 if most < 0.1 else 2)}, {verdict(median(ratios) <= most)}"
