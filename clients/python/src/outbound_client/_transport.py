"""Turns a call into one HTTP exchange."""

import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from http.client import HTTPException
from typing import Any, TypeVar, cast
from urllib.parse import quote, urlencode

from ._connection import Local, Remote
from ._encoding import decode, encode, given
from ._error import OutboundError, invalid

T = TypeVar("T")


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

        target = self.endpoint.prefix + path
        if query:
            target += "?" + urlencode(query, quote_via=quote)
        return cast(T, decode(*self._exchange(method, target, headers, content)))

    def pages(
        self, returns: type[T], path: str, after: str | None, limit: int | None, **filters: object
    ) -> Iterator[T]:
        while True:
            query = given(after=after, limit=limit, **filters)
            page = self.call(dict[str, Any], "GET", path, query=query)
            yield from page["items"]
            if (after := page["next"]) is None:
                return

    def _exchange(
        self, method: str, target: str, headers: dict[str, str], content: bytes | None
    ) -> tuple[int, bytes]:
        host = f"the host at {self.endpoint.address}"
        try:
            # No keep-alive: a connection that a restart has left stale would make a change's fate
            # unknown.
            with closing(self.endpoint.connection(self._timeout)) as connection:
                connection.connect()
                # The host may refuse a large body before it has all been sent.
                with suppress(ConnectionError, ssl.SSLEOFError):
                    connection.request(method, target, content, headers)
                with connection.getresponse() as response:
                    return response.status, response.read()
        except TimeoutError as error:
            message = f"{host} was silent for {self._timeout} s"
            raise OutboundError(None, "timeout", message) from error
        except (OSError, HTTPException) as error:
            message = f"no reply from {host}: {error}"
            raise OutboundError(None, "connection-failed", message) from error
