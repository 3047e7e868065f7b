"""Turns a call into one HTTP exchange."""

import re
import ssl
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from typing import Any, TypeVar, cast
from urllib.parse import quote

from ._connection import Local, Remote
from ._encoding import bad_reply, decode, encode, given, query_string
from ._error import OutboundError, invalid
from ._event_stream import event_data

T = TypeVar("T")

# The host is silent for this long in a stream with nothing to tell.
_HEARTBEAT_SECONDS = 15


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
    ) -> T:
        """Sends bytes as Wasm, and any other body as JSON. `returns` is for the type checker."""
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
        with self._exchange(method, target, headers, content, self._timeout) as response:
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

    def follow(self, returns: type[T], path: str, **query: object) -> Generator[T, None, None]:
        """The values of a stream of server-sent events."""
        target = self.endpoint.prefix + path + query_string({**query, "follow": "true"})
        timeout = self._timeout + _HEARTBEAT_SECONDS
        with self._exchange("GET", target, self.endpoint.headers, None, timeout) as response:
            if (response.status, response.getheader("content-type")) != (200, "text/event-stream"):
                decode(response.status, response.read())
                raise bad_reply(response.status)
            for data in event_data(response):
                yield cast(T, decode(response.status, data))

    @contextmanager
    def _exchange(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        content: bytes | None,
        timeout: float,
    ) -> Iterator[HTTPResponse]:
        host = f"the host at {self.endpoint.address}"
        try:
            # No keep-alive: a connection that a restart has left stale would make a change's fate
            # unknown.
            with closing(self.endpoint.connection(timeout)) as connection:
                connection.connect()
                # The host may refuse a large body before it has all been sent.
                with suppress(ConnectionError, ssl.SSLEOFError):
                    connection.request(method, target, content, headers)
                with connection.getresponse() as response:
                    yield response
        except TimeoutError as error:
            message = f"{host} was silent for {timeout} s"
            raise OutboundError(None, "timeout", message) from error
        except (OSError, HTTPException) as error:
            message = f"no reply from {host}: {error}"
            raise OutboundError(None, "connection-failed", message) from error
