"""A container's history, and what is added to it from outside HTTP. Times are in RFC 3339."""

from typing import Any, Literal, TypedDict

Outcome = Literal["succeeded", "failed", "not-sent", "unknown"]
EntryState = Literal[Outcome, "pending", "denied"]
EntryKind = Literal[
    "request",
    "websocket",
    "tunnel",
    "peer",
    "inbound",
    "fetch",
    "action",
    "event",
    "approval",
    "policy",
    "gap",
]


class Moment(TypedDict):
    position: int
    clockMs: int


class _TurnOptions(TypedDict, total=False):
    observed: str


class Turn(_TurnOptions):
    """`observed` is the code of the denial that an observing guard would have made."""

    handler: str
    version: str


class _TagOptions(TypedDict, total=False):
    key: str


class Tag(_TagOptions):
    series: str
    amount: int


class _MicrosOptions(TypedDict, total=False):
    inViews: int
    stored: int


class Micros(_MicrosOptions):
    """From an operation's arrival until it was decided, and until its admission was stored."""

    decided: int


class _EntryOptions(TypedDict, total=False):
    decision: Literal["allowed", "denied"]
    method: str
    scheme: str
    host: str
    port: int
    action: str
    path: str
    hasQuery: bool
    queryKeys: str
    headers: str
    bytes: int
    sentTo: str
    status: int
    code: str
    handlers: list[Turn]
    tags: list[Tag]
    approval: str
    source: str
    attributes: dict[str, Any]
    durable: bool
    micros: Micros


class Entry(_EntryOptions):
    """An operation at one moment. One that was pending has a second entry, with its outcome."""

    position: int
    time: str
    clockMs: int
    container: str
    id: str
    kind: EntryKind
    opened: Moment
    state: EntryState
    policy: int


class Verdict(TypedDict):
    """`code` and `message` are those of the denial."""

    id: str
    allowed: bool
    code: str | None
    message: str | None


class RecordedEvent(TypedDict):
    id: str


class AuditLink(TypedDict):
    """A line of the audit log, by its place in the chain and its hash."""

    sequence: int
    hash: str
