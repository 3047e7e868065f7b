"""HTTP/1.1 on bare sockets, where a library's own time would hide the server's."""

import socket
from dataclasses import dataclass
from http.client import HTTPResponse

from outbound_harness import Container, Failure, Server

from rig.client import NETWORK_ERRORS, outcome_of

FIRST_EVENT = b"data: first\n\n"
LAST_EVENT = b"data: last\n\n"


@dataclass(frozen=True)
class Head:
    words: list[str]
    headers: dict[str, str]
    rest: bytes
    """The bytes that were read past the end of the head."""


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
    """Reads a complete 200 reply that has a content-length."""
    head = read_success(connection)
    left = int(head.headers["content-length"]) - len(head.rest)
    while left > 0:
        left -= len(receive(connection))


def to_proxy(server: Server) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", server.proxy_port), 60)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connection


def proxy_head(container: Container, host: str, *lines: str, method: str = "GET") -> bytes:
    credential = f"proxy-authorization: {container.proxy_authorization}"
    return request(f"http://{host}/", host, credential, *lines, method=method)


def api_head(path: str, length: int) -> bytes:
    return request(f"/v1/{path}", "outbound", f"content-length: {length}", method="PUT")


def read_outcome(connection: socket.socket) -> str:
    try:
        with HTTPResponse(connection) as reply:
            reply.begin()
            return outcome_of(reply.status, reply.read())
    except NETWORK_ERRORS as error:
        return f"no reply ({type(error).__name__})"


def expect(connection: socket.socket, wanted: str = "200") -> None:
    if (outcome := read_outcome(connection)) != wanted:
        raise Failure(f"a request got {outcome} instead of {wanted}")
