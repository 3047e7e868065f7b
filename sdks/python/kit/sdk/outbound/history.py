"""What the container has done.

    recent = history.Query("mail", history.States.MAYBE_SUCCEEDED, within=timedelta(hours=1))
    with history.View() as view:
        if view.count(recent) < 10:
            view.tag("mail")

Importing this makes each request of the handler's container wait for two writes to disk.
"""

from __future__ import annotations

import enum
import json
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Literal

from wit_world.imports import history as _history

from ._host import Handle, call
from ._patterns import Filter
from ._values import milliseconds, text, unsigned

__all__ = ["Entry", "Query", "States", "View", "defer", "report", "select", "select_own", "settle"]


class States(enum.Flag):
    """The states of an operation. Combine them with `|`."""

    # In the order of the WIT's flags.
    DENIED = enum.auto()
    PENDING = enum.auto()
    SUCCEEDED = enum.auto()
    FAILED = enum.auto()
    NOT_SENT = enum.auto()
    UNKNOWN = enum.auto()

    MAYBE_SUCCEEDED = PENDING | SUCCEEDED | UNKNOWN
    """What counts against a limit on successes."""
    MAYBE_SENT = MAYBE_SUCCEEDED | FAILED
    """All that an origin may have seen."""
    ALLOWED = MAYBE_SENT | NOT_SENT
    """All that was let through."""


@dataclass(frozen=True)
class Query:
    """Some operations of a series: a tag, `event:NAME`, or what `select` returned.

    `within` is a window up to now, and `after` a position of the log. Both test when an operation
    was settled, and a pending one passes both.
    """

    series: str
    states: States
    _: KW_ONLY
    key: str | None = None
    within: timedelta | None = None
    after: int | None = None

    def _in_host(self) -> _history.Query:
        query = _history.Query(text(self.series), _history.States(self.states.value))
        if self.key is not None:
            query.key(text(self.key))
        if self.within is not None:
            query.within_ms(milliseconds(self.within))
        if self.after is not None:
            query.after(unsigned(self.after))
        return query


@dataclass(frozen=True)
class Entry:
    """One operation. Its times are by the clock of `View.now_ms`."""

    position: int
    """Where in the log it began."""
    state: States
    opened_ms: int
    settled_ms: int | None
    key: str
    amount: int
    source: str | None
    """Who reported an event or an action: `token:NAME`, `local`, or the untrusted `workload`."""
    attributes: dict[str, Any] | None
    """Those of an event."""


class View:
    """The history without the current request, for the length of a `with` block.

    The container waits while it is open, so calls that wait fail, and 20 ms of work is the limit.
    A query over a span that has been lost raises `HostError` with the code `incomplete`.
    """

    def __init__(self) -> None:
        self._handle: Handle[_history.View] | None = None

    def __enter__(self) -> View:
        self._handle = Handle(call(_history.View.open), "view")
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        handle, self._handle = self._handle, None
        if handle and kind is None:
            call(_history.View.commit, handle.take())
        elif handle:
            handle.drop()

    @property
    def now_ms(self) -> int:
        """By a clock that never steps."""
        return self._opened().now_ms()

    def count(self, query: Query) -> int:
        return call(self._opened().count, query._in_host())

    def sum(self, query: Query) -> int:
        """The sum of the operations' amounts."""
        return call(self._opened().sum, query._in_host())

    def last(self, query: Query) -> Entry | None:
        """Of those in the query's states, the one that began last, if it lies in its span."""
        entry = call(self._opened().last, query._in_host())
        if entry is None:
            return None
        attributes = entry.attributes()
        return Entry(
            position=entry.position(),
            state=States(entry.state().value),
            opened_ms=entry.opened_ms(),
            settled_ms=entry.settled_ms(),
            key=entry.key(),
            amount=entry.amount(),
            source=entry.source(),
            attributes=None if attributes is None else json.loads(attributes),
        )

    def tag(self, series: str, key: str = "", amount: int = 1) -> None:
        """Counts the current request in a series of the `series` grant, or of `select_own`.

        It counts at once, as pending, and a later denial releases it. Keys are logged.
        """
        call(self._opened().tag, text(series), text(key), unsigned(amount))

    def end_when(self, query: Query) -> None:
        """Revokes the current request when an operation is added to the query's series and key."""
        call(self._opened().end_when, query._in_host())

    def _opened(self) -> _history.View:
        if self._handle is None:
            raise RuntimeError("a view is open only inside its `with` block")
        return self._handle.get()


def select(filter: Filter) -> str:
    """Names the series of all that may match, past operations included. Call it before a view.

    The amount of each operation is the length of its body.
    """
    return call(lambda: _history.select(filter._parsed, False))


def select_own(filter: Filter | None = None) -> str:
    """Like `select`, of the requests that this binding applies to. The handler may tag it."""
    return call(lambda: _history.select(None if filter is None else filter._parsed, True))


def settle(outcome: Literal["succeeded", "failed", "unknown"]) -> None:
    """Corrects the outcome that the status suggests, before the container sees the response."""
    call(_history.settle, _history.Outcome[outcome.upper()])


def defer(key: str) -> None:
    """Keeps an answered request pending until it is reported by `key`, in any call.

    An empty key stands for the current request, and lasts until this call ends.
    """
    call(_history.defer, text(key))


def report(key: str, outcome: Literal["succeeded", "failed", "unknown"]) -> None:
    """Settles the request that was deferred under `key`, if there is one."""
    call(_history.report, text(key), _history.Outcome[outcome.upper()])
