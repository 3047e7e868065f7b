"""Enough of HTTP/1.1 for the clients that h2load cannot be, and for the bulk origin."""

import socket
from dataclasses import dataclass

from rig.failure import Failure

FIRST_EVENT = b"data: first\n\n"
LAST_EVENT = b"data: last\n\n"


@dataclass(frozen=True)
class Head:
    words: list[str]
    headers: dict[str, str]
    rest: bytes
    """What was read beyond it."""


def receive(connection: socket.socket) -> bytes:
    if data := connection.recv(16384):
        return data
    raise ConnectionError("the connection was closed")


def read_until(connection: socket.socket, mark: bytes, data: bytes = b"") -> bytes:
    while mark not in data:
        data += receive(connection)
    return data


def read_head(connection: socket.socket) -> Head:
    head, _, rest = read_until(connection, b"\r\n\r\n").partition(b"\r\n\r\n")
    first, *lines = head.decode("latin-1").split("\r\n")
    fields = (line.partition(":") for line in lines)
    return Head(first.split(), {name.lower(): value.strip() for name, _, value in fields}, rest)


def request(target: str, host: str, *lines: str, method: str = "GET") -> bytes:
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"host: {host}", *lines, "", ""]).encode()


def read_success(connection: socket.socket) -> Head:
    head = read_head(connection)
    if head.words[1] != "200":
        raise Failure(f"a request got {' '.join(head.words[1:])}: {head.rest[:500]!r}")
    return head


def read_reply(connection: socket.socket) -> None:
    """Reads the whole of a success that has a length."""
    head = read_success(connection)
    left = int(head.headers["content-length"]) - len(head.rest)
    while left > 0:
        left -= len(receive(connection))
