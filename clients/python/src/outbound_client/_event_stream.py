"""Reads server-sent events."""

from collections.abc import Iterator
from http.client import HTTPResponse


def server_events(response: HTTPResponse) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yields the type, ID and data of each event. The default type is empty.

    The server writes each event's data last, on one line.
    """
    rest = kind = id = b""
    # `readline` cannot distinguish a truncated stream from a complete one.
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
