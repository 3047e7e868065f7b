"""What was set when, and so what a request may have met."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

_Value = TypeVar("_Value")


@dataclass
class _Change(Generic[_Value]):
    value: _Value
    asked: int
    acknowledged: float = math.inf


class Timeline(Generic[_Value]):
    """The values of one setting. One thread changes it, and any may read it."""

    def __init__(self) -> None:
        self._changes: list[_Change[_Value]] = []

    @contextmanager
    def changing_to(self, value: _Value) -> Iterator[None]:
        """Goes round the call that makes the change."""
        change = _Change(value, time.monotonic_ns())
        self._changes.append(change)
        yield
        change.acknowledged = time.monotonic_ns()

    def between(self, started: int, ended: int) -> list[_Value]:
        """The last that was acknowledged before `started`, and those asked for until `ended`."""
        values = []
        for change in reversed(self._changes):
            if change.asked <= ended:
                values.append(change.value)
            if change.acknowledged < started:
                break
        return values


@dataclass(frozen=True)
class Policy:
    handler: Literal["marker", "injectSecret", "noHttp", "deleted"]
    marker: str


@dataclass
class Life:
    """A container from its creation to its deletion. Another may have its ID afterwards."""

    id: str
    name: str
    policy: Timeline[Policy] = field(default_factory=Timeline)
    secret: Timeline[str] = field(default_factory=Timeline)


@dataclass
class Ledger:
    lives: dict[str, Life] = field(default_factory=dict)
    code: Timeline[str] = field(default_factory=Timeline)
