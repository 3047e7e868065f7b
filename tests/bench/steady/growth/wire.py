"""Requests as bare bytes, so that the client's own work does not hide the host's."""

import select
import socket
from collections.abc import Iterable
from http.client import HTTPResponse

from rig.failure import Failure
from rig.host import Container, Host

from steady.client import BROKEN, outcome_of

ORIGIN = "a.test"
PATIENCE = 60


def to_proxy(host: Host) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", host.proxy_port), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connection


def to_api(host: Host) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(PATIENCE)
    connection.connect(str(host.state / "control.sock"))
    return connection


def proxy_head(box: Container, lines: Iterable[str] = (), method: str = "GET") -> bytes:
    first = [f"{method} http://{ORIGIN}/ HTTP/1.1", f"host: {ORIGIN}"]
    credential = f"proxy-authorization: {box.proxy_authorization}"
    return "\r\n".join([*first, credential, *lines, "", ""]).encode()


def api_head(path: str, length: int) -> bytes:
    return f"PUT /v1/{path} HTTP/1.1\r\nhost: outbound\r\ncontent-length: {length}\r\n\r\n".encode()


def read_outcome(connection: socket.socket) -> str:
    try:
        with HTTPResponse(connection) as reply:
            reply.begin()
            return outcome_of(reply.status, reply.read())
    except BROKEN as error:
        return f"no reply ({type(error).__name__})"


def expect(connection: socket.socket, wanted: str = "200") -> None:
    if (outcome := read_outcome(connection)) != wanted:
        raise Failure(f"a request within the limits got {outcome}, and not {wanted}")


def offer(connection: socket.socket, pieces: Iterable[bytes]) -> int:
    """Sends until there is an answer to read, and says how many bytes that took."""
    sent = 0
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            answered, has_room, _ = select.select([connection], [connection], [], PATIENCE)
            if answered or not has_room:
                return sent
            try:
                count = connection.send(rest[: 1 << 18])
            except OSError:
                return sent
            sent, rest = sent + count, rest[count:]
    return sent
