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
    "admin",
    "gap",
]


class Moment(TypedDict):
    position: int
    clockMs: int


class _TurnOptions(TypedDict, total=False):
    rule: str
    micros: int
    observed: str


class Turn(_TurnOptions):
    """A handler's part in an operation. `rule` is where its binding was written.

    `observed` is the code of the denial that an observing guard would have made.
    """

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
    ended: int


class Micros(_MicrosOptions):
    """From an operation's arrival until it was decided, its admission was stored, and it ended."""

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
    change: str
    durable: bool
    micros: Micros


class Entry(_EntryOptions):
    """An operation at one moment. One that was pending has a second entry, with its outcome.

    An `admin` entry says who (`source`) did what (`action`) to which name (`path`). Its `position`
    is 0, and its `container` is empty if it is about none.
    """

    position: int
    time: str
    clockMs: int
    container: str
    id: str
    kind: EntryKind
    opened: Moment
    state: EntryState
    policy: int


class ActivityEvent(TypedDict):
    """An entry, or word that the follower fell so far behind that some were skipped.

    `sequence` is the `after` to go on from. If `entry` is None, `skipped` counts the lines of the
    audit log that were left out, whether or not they pass the filters. Otherwise it is 0.
    """

    sequence: int
    entry: Entry | None
    skipped: int


class LogLine(TypedDict):
    handler: str
    level: str
    line: str


class Notes(TypedDict):
    """`message` says why a request was denied, or failed. Notes may quote a query or a body."""

    message: str | None
    log: list[LogLine]


class TaintState(TypedDict):
    """`cause` is the first read of a source. If `incomplete`, one may be lost, which taints too."""

    rule: str
    cause: Entry | None
    incomplete: bool


class Budget(TypedDict):
    """`spent` is None if part of the window is lost, and `sum` if requests are counted."""

    rule: str
    limit: int
    spent: int | None
    windowSeconds: int | None
    sum: str | None


class _Counts(TypedDict):
    allowed: int
    denied: int
    failed: int


class TrafficBucket(_Counts):
    time: str


class HostTraffic(_Counts):
    host: str


class Traffic(TypedDict):
    """Of the last 10,000 operations. The busiest of `hosts` is first."""

    since: str | None
    bucketSeconds: int
    buckets: list[TrafficBucket]
    hosts: list[HostTraffic]


class Overview(TypedDict):
    """`milestones` are the last changes of policy, decisions on approvals and gaps."""

    milestones: list[Entry]
    taints: list[TaintState]
    budgets: list[Budget]
    traffic: Traffic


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
