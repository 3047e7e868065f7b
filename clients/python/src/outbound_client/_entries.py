"""Reads history and activity events, ignoring unknown types, which a newer server may add."""

from typing import Any, cast

from .history import ActivityEvent, Entry


def read_entry(kind: bytes, id: bytes, value: Any) -> Entry | None:
    return None if kind else cast(Entry, value)


def read_activity(kind: bytes, id: bytes, value: Any) -> ActivityEvent | None:
    if kind == b"skipped":
        return {"sequence": int(id), "entry": None, "skipped": value["count"]}
    return None if kind else {"sequence": int(id), "entry": value, "skipped": 0}
