"""Reads server-sent events."""

from collections.abc import Iterator
from http.client import HTTPResponse


def event_data(response: HTTPResponse) -> Iterator[bytes]:
    """The data of each event. The host writes it on one line."""
    rest = b""
    # `readline` would take a stream that is cut off for one that has ended.
    while chunk := response.read1(64 * 1024):
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.removeprefix(b"data: ") for line in lines if line.startswith(b"data: "))
