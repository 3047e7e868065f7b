"""Turns a call into one HTTP exchange."""

import math
import re
import socket
import ssl
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from typing import Any, TypeVar, cast
from urllib.parse import quote

from ._connection import Local, Remote
from ._encoding import bad_reply, decode, encode, query_string, without_none
from ._error import OutboundError, invalid
from ._event_stream import server_events

T = TypeVar("T")

# The interval between the server's heartbeats on an idle stream.
_HEARTBEAT_SECONDS = 15

# The idle time before a long-running call sends TCP keep-alive probes to detect a dead peer.
_KEEPALIVE_SECONDS = 60


def segment(name: str) -> str:
    """Encodes a name as one path segment."""
    return quote(name, safe="")


class Transport:
    def __init__(self, endpoint: Local | Remote, timeout: float) -> None:
        self.endpoint = endpoint
        self._timeout = timeout

    def call(
        self,
        returns: type[T],
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, object] | None = None,
        if_match: str | None = None,
        create_only: bool = False,
        response_timeout: float | None = None,
    ) -> T:
        """Sends bytes as Wasm, and any other body as JSON. `returns` is for the type checker.

        `response_timeout`, which may be infinite, replaces the timeout until the response starts.
        """
        headers = dict(self.endpoint.headers)
        if if_match is not None:
            if not re.fullmatch(r"[ -~]*", if_match):
                raise invalid("`if_match` must be the `etag` of a response")
            headers["if-match"] = if_match
        if create_only:
            headers["if-none-match"] = "*"

        content = None
        if isinstance(body, bytes):
            content, headers["content-type"] = body, "application/wasm"
        elif body is not None:
            content, headers["content-type"] = encode(body), "application/json"

        target = self.endpoint.prefix + path + query_string(query or {})
        with self._exchange(
            method, target, headers, content, self._timeout, response_timeout
        ) as response:
            return cast(T, decode(response.status, response.read()))

    def pages(
        self,
        returns: type[T],
        path: str,
        after: str | int | None,
        limit: int | None,
        **filters: object,
    ) -> Iterator[T]:
        while True:
            query = without_none(after=after, limit=limit, **filters)
            page = self.call(dict[str, Any], "GET", path, query=query)
            yield from page["items"]
            if (after := page["next"]) is None:
                return

    def follow(
        self, read: Callable[[bytes, bytes, Any], T | None], path: str, **query: object
    ) -> Generator[T, None, None]:
        """Yields the result of `read` for the type, ID and value of each server-sent event."""
        target = self.endpoint.prefix + path + query_string({**query, "follow": "true"})
        timeout = self._timeout + _HEARTBEAT_SECONDS
        with self._exchange("GET", target, self.endpoint.headers, None, timeout) as response:
            if (response.status, response.getheader("content-type")) != (200, "text/event-stream"):
                decode(response.status, response.read())
                raise bad_reply(response.status)
            for kind, id, data in server_events(response):
                if (item := read(kind, id, decode(response.status, data))) is not None:
                    yield item

    @contextmanager
    def _exchange(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        content: bytes | None,
        timeout: float,
        response_timeout: float | None = None,
    ) -> Iterator[HTTPResponse]:
        server = f"the server at {self.endpoint.address}"
        limit = timeout
        try:
            # Connections are not reused: if one went stale in a server restart, the client could
            # not tell whether a change was applied.
            with closing(self.endpoint.connection(timeout)) as connection:
                connection.connect()
                sock = connection.sock
                # The server may reject a large body before it has all been sent.
                with suppress(ConnectionError, ssl.SSLEOFError):
                    connection.request(method, target, content, headers)
                if response_timeout is not None:
                    _keep_alive(sock)
                    limit = response_timeout
                    sock.settimeout(None if math.isinf(limit) else limit)
                with connection.getresponse() as response:
                    if response_timeout is not None:
                        limit = timeout
                        sock.settimeout(limit)
                    yield response
        except TimeoutError as error:
            message = f"{server} sent nothing for {limit} s"
            raise OutboundError(None, "timeout", message) from error
        except (OSError, HTTPException) as error:
            message = f"no response from {server}: {error}"
            raise OutboundError(None, "connection-failed", message) from error


def _keep_alive(sock: socket.socket) -> None:
    if sock.family in (socket.AF_INET, socket.AF_INET6):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # macOS calls this option TCP_KEEPALIVE.
        if idle := getattr(socket, "TCP_KEEPIDLE", getattr(socket, "TCP_KEEPALIVE", None)):
            sock.setsockopt(socket.IPPROTO_TCP, idle, _KEEPALIVE_SECONDS)
