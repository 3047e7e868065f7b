"""Records when each setting changed, to find the values that may have applied to a request."""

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
    requested: int
    acknowledged: float = math.inf


class Timeline(Generic[_Value]):
    """The values of one setting. One thread changes it, and any may read it."""

    def __init__(self) -> None:
        self._changes: list[_Change[_Value]] = []

    @contextmanager
    def changing_to(self, value: _Value) -> Iterator[None]:
        """Wraps the call that makes the change."""
        change = _Change(value, time.monotonic_ns())
        self._changes.append(change)
        yield
        change.acknowledged = time.monotonic_ns()

    def between(self, started: int, ended: int) -> list[_Value]:
        """The last value acknowledged before `started`, and all requested until `ended`."""
        values = []
        for change in reversed(self._changes):
            if change.requested <= ended:
                values.append(change.value)
            if change.acknowledged < started:
                break
        return values


@dataclass(frozen=True)
class Policy:
    handler: Literal["marker", "injectSecret", "noHttp", "deleted"]
    marker: str


@dataclass
class Registration:
    """A container from its creation to its deletion. A later one may reuse its ID."""

    id: str
    name: str
    policy: Timeline[Policy] = field(default_factory=Timeline)
    secret: Timeline[str] = field(default_factory=Timeline)


@dataclass
class ChangeLog:
    registrations: dict[str, Registration] = field(default_factory=dict)
    code: Timeline[str] = field(default_factory=Timeline)
