"""A container's history, and the actions and events reported to it. Times are in RFC 3339."""

from typing import Literal, TypedDict

from ._generated import (
    AuditLink,
    Budget,
    DenialCount,
    Entry,
    EntryKind,
    EntryState,
    HostTraffic,
    LogLine,
    Micros,
    Moment,
    Notes,
    Overview,
    RecordedEvent,
    Tag,
    TaintState,
    Traffic,
    TrafficBucket,
    Turn,
    Verdict,
)

__all__ = [
    "ActivityEvent",
    "AuditLink",
    "Budget",
    "DenialCount",
    "Entry",
    "EntryKind",
    "EntryState",
    "HostTraffic",
    "LogLine",
    "Micros",
    "Moment",
    "Notes",
    "Outcome",
    "Overview",
    "RecordedEvent",
    "Tag",
    "TaintState",
    "Traffic",
    "TrafficBucket",
    "Turn",
    "Verdict",
]

Outcome = Literal["succeeded", "failed", "not-sent", "unknown"]


class ActivityEvent(TypedDict):
    """An entry, or a notice that the server skipped lines because the reader fell behind.

    Pass `sequence` as `after` to resume. If `entry` is None, `skipped` is the number of audit log
    lines that were skipped, whether or not they match the filters. Otherwise `skipped` is 0.
    """

    sequence: int
    entry: Entry | None
    skipped: int
