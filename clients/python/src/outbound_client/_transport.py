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
from ._encoding import bad_reply, decode, encode, given, query_string
from ._error import OutboundError, invalid
from ._event_stream import server_events

T = TypeVar("T")

# The host is silent for this long in a stream with nothing to tell.
_HEARTBEAT_SECONDS = 15

# After this much silence a patient call probes over TCP, to learn if the host's machine is gone.
_KEEPALIVE_SECONDS = 60


def segment(name: str) -> str:
    """A name as one segment of a path, whatever it holds."""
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
        patience: float | None = None,
    ) -> T:
        """Sends bytes as Wasm, and any other body as JSON. `returns` is for the type checker.

        `patience`, which may be infinite, takes the timeout's place until the reply begins.
        """
        headers = dict(self.endpoint.headers)
        if if_match is not None:
            if not re.fullmatch(r"[ -~]*", if_match):
                raise invalid("`if_match` must be the `etag` of a reply")
            headers["if-match"] = if_match
        if create_only:
            headers["if-none-match"] = "*"

        content = None
        if isinstance(body, bytes):
            content, headers["content-type"] = body, "application/wasm"
        elif body is not None:
            content, headers["content-type"] = encode(body), "application/json"

        target = self.endpoint.prefix + path + query_string(query or {})
        with self._exchange(method, target, headers, content, self._timeout, patience) as response:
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
            query = given(after=after, limit=limit, **filters)
            page = self.call(dict[str, Any], "GET", path, query=query)
            yield from page["items"]
            if (after := page["next"]) is None:
                return

    def follow(
        self, read: Callable[[bytes, bytes, Any], T | None], path: str, **query: object
    ) -> Generator[T, None, None]:
        """What `read` makes of the kind, ID and value of each server-sent event."""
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
        patience: float | None = None,
    ) -> Iterator[HTTPResponse]:
        host = f"the host at {self.endpoint.address}"
        limit = timeout
        try:
            # No keep-alive: a connection that a restart has left stale would make a change's fate
            # unknown.
            with closing(self.endpoint.connection(timeout)) as connection:
                connection.connect()
                sock = connection.sock
                # The host may refuse a large body before it has all been sent.
                with suppress(ConnectionError, ssl.SSLEOFError):
                    connection.request(method, target, content, headers)
                if patience is not None:
                    _keep_alive(sock)
                    limit = patience
                    sock.settimeout(None if math.isinf(limit) else limit)
                with connection.getresponse() as response:
                    if patience is not None:
                        limit = timeout
                        sock.settimeout(limit)
                    yield response
        except TimeoutError as error:
            message = f"{host} was silent for {limit} s"
            raise OutboundError(None, "timeout", message) from error
        except (OSError, HTTPException) as error:
            message = f"no reply from {host}: {error}"
            raise OutboundError(None, "connection-failed", message) from error


def _keep_alive(sock: socket.socket) -> None:
    if sock.family in (socket.AF_INET, socket.AF_INET6):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # macOS has a name of its own for it.
        if idle := getattr(socket, "TCP_KEEPIDLE", getattr(socket, "TCP_KEEPALIVE", None)):
            sock.setsockopt(socket.IPPROTO_TCP, idle, _KEEPALIVE_SECONDS)
