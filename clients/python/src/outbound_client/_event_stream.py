"""Reads server-sent events."""

from collections.abc import Iterator
from http.client import HTTPResponse


def server_events(response: HTTPResponse) -> Iterator[tuple[bytes, bytes, bytes]]:
    """The kind, ID and data of each event. The host writes the data last, on one line.

    The usual kind is empty.
    """
    rest = kind = id = b""
    # `readline` would take a stream that is cut off for one that has ended.
    while chunk := response.read1(64 * 1024):
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            match line.split(b": ", 1):
                case [b""]:
                    kind = b""
                case [b"event", value]:
                    kind = value
                case [b"id", value]:
                    id = value
                case [b"data", value]:
                    yield kind, id, value
