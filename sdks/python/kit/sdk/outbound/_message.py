"""Requests and responses."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from wit_world.imports import http, secrets

from ._body import Body, Content, Writer
from ._errors import Denial, HostError
from ._headers import HeaderItems, Headers, pairs
from ._host import Handle, Instance, call
from ._values import from_bytes, optional_text, text, unsigned

# What is read whole is held three times over: by the host, in transit and here.
_READ_LIMIT = 4 << 20
_BODY_HEADERS = ("content-length", "content-encoding")

_Resource = TypeVar("_Resource", http.Request, http.Response)


class Prefix(NamedTuple):
    """The leading bytes of a body. `complete` is false where more may follow."""

    data: bytes
    complete: bool


class _Message(Generic[_Resource]):
    """What requests and responses have in common."""

    _handle: Handle[_Resource]
    _lent: Body | None = None
    """What `body` has given out."""
    _chunks: Iterator[bytes | str] | None = None
    """A body that is to be written once the message is on its way."""

    @property
    def headers(self) -> Headers:
        return Headers(self._handle)

    @property
    def body(self) -> Body:
        """The body as a stream. Reading or moving it takes it out of the message.

        Setting it also replaces `content-length` and `content-encoding`.
        """
        if self._lent is None:
            self._whole()
            self._lent = Body._within(self._handle)
        return self._lent

    @body.setter
    def body(self, content: Content) -> None:
        if isinstance(content, bytes | bytearray | memoryview | str):
            content = Body(content)
        elif isinstance(content, Mapping):
            raise TypeError("a body cannot be a mapping; use json.dumps or Response.from_json")
        chunks = None if content is None or isinstance(content, Body) else iter(content)
        # A generator may yet read the old body.
        self._detach_body()
        resource = content._take() if isinstance(content, Body) else None
        if resource is not None:
            self._handle.get().set_body(resource)
        else:
            for name in _BODY_HEADERS:
                self._handle.get().remove_header(name)
        self._lent, self._chunks = None, chunks

    def peek(self, limit: int) -> Prefix:
        """Waits for the first `limit` bytes of the body, decoded. The body stays as it was sent."""
        prefix = call(self._whole().peek, unsigned(limit, 32))
        return Prefix(prefix.bytes, prefix.complete)

    def read(self, limit: int = _READ_LIMIT) -> bytes:
        """All of the body, decoded. It stays in the message, as it was sent.

        Raises `HostError` with the code `body-too-large` if it has more than `limit` bytes.
        """
        data, complete = self.peek(limit + 1)
        if not complete or len(data) > limit:
            raise HostError(
                "body-too-large", f"the body has more than {min(limit, len(data))} bytes"
            )
        return data

    def text(self, limit: int = _READ_LIMIT) -> str:
        """Like `read`, as UTF-8."""
        return self.read(limit).decode()

    def json(self, limit: int = _READ_LIMIT) -> Any:
        """Like `read`, as JSON."""
        return json.loads(self.read(limit))

    def _fill(self, body: Content, headers: HeaderItems) -> None:
        if body is not None:
            self.body = body
        # The headers of another message describe another body.
        is_foreign = body is not None and isinstance(headers, Headers)
        for name, value in pairs(headers):
            if not (is_foreign and name in _BODY_HEADERS):
                self.headers.add(name, value)

    def _detach_body(self) -> None:
        (self._lent or Body._within(self._handle))._detach()

    def _whole(self) -> _Resource:
        """The message, for a call that needs its body to be in the host."""
        resource = self._handle.get()
        if self._chunks is not None:
            raise RuntimeError("this body is an iterable, which only runs as the message is sent")
        if self._lent is not None and self._lent._handle is not None:
            raise RuntimeError(
                "the body was read or moved; set `body`, or look at it with `read` or `peek`"
            )
        return resource

    def _hand_over(self) -> tuple[_Resource, Callable[[], None]]:
        """The message, and what writes its body once it is on its way."""
        chunks = self._chunks
        if chunks is None:
            self._whole()
            return self._handle.take(), lambda: None
        writer = self._pipe()
        return self._handle.take(), lambda: writer._pump(chunks)

    def _pipe(self) -> Writer:
        """Makes the body a pipe, and keeps what the handler has said of the bytes to come."""
        stated = {name: self.headers[name] for name in _BODY_HEADERS if name in self.headers}
        self.body, writer = Body.pipe()
        self.headers.update(stated)
        return writer


class Request(_Message[http.Request]):
    """A request in the host. What is not changed leaves as it was sent. Return it to forward it."""

    def __init__(
        self, method: str, url: str, *, headers: HeaderItems = (), body: Content = None
    ) -> None:
        """A request of the handler's own, usually for `fetch`."""
        self._handle = Handle(call(http.Request.create, text(method), text(url)), "request")
        self._fill(body, headers)

    @property
    def method(self) -> str:
        return self._handle.get().method()

    @method.setter
    def method(self, method: str) -> None:
        call(self._handle.get().set_method, text(method))

    @property
    def url(self) -> str:
        """The canonical origin, then the path and query as sent. A guard must keep the origin."""
        return self._handle.get().url()

    @url.setter
    def url(self, url: str) -> None:
        call(self._handle.get().set_url, text(url))

    @property
    def scheme(self) -> str:
        """`http` or `https`."""
        return self._handle.get().scheme()

    @property
    def host(self) -> str:
        """Lower case, in IDNA form, without a final dot. An IPv6 address has brackets."""
        return self._handle.get().host()

    @property
    def port(self) -> int:
        return self._handle.get().port()

    @property
    def path(self) -> str:
        """As sent, so it may hold `..` and escapes. To allow by path, use `path_within`."""
        return self._handle.get().path()

    @property
    def query(self) -> str | None:
        """As sent, without the `?`."""
        return self._handle.get().query()

    @property
    def upgrade(self) -> str | None:
        """The protocol that the client asks to switch to: `websocket`."""
        return self._handle.get().upgrade()

    @property
    def action(self) -> str | None:
        """The name, such as `fs:read`, where this stands for something that is not HTTP."""
        return self._handle.get().action()

    def query_values(self, key: str) -> list[str]:
        """Each value of one key of the query, decoded."""
        return [from_bytes(value) for value in self._handle.get().query_values(text(key))]

    def path_within(self, prefix: str) -> bool:
        """Whether the path is `prefix` or below it, however the origin reads it.

        `/pub/../x` is not within `/pub/`. `*` stands for any characters within a segment.
        """
        return self._handle.get().path_within(text(prefix))

    def measure(self) -> int:
        """The length of the body as it is sent. If that is not stated, the host takes it all in."""
        return call(self._whole().measure)

    def inject_header(self, secret: str, header: str = "authorization", prefix: str = "") -> None:
        """Has the host set `header` to `prefix` and a secret's value, as the request leaves."""
        call(secrets.inject_header, self._handle.get(), text(secret), text(header), text(prefix))

    def inject_basic(self, secret: str, user: str) -> None:
        """Like `inject_header`, as the password of Basic credentials."""
        call(secrets.inject_basic, self._handle.get(), text(secret), text(user))

    def inject_query(self, secret: str, key: str) -> None:
        """Like `inject_header`, as the value of a key in the query."""
        call(secrets.inject_query, self._handle.get(), text(secret), text(key))

    def inject_sigv4(
        self,
        secret: str,
        *,
        access_key_id: str | None = None,
        region: str | None = None,
        service: str | None = None,
    ) -> None:
        """Like `inject_header`, as an AWS signature.

        What is left out is taken from the secret, or from the signature that the client made.
        """
        key_id, region, service = map(optional_text, (access_key_id, region, service))
        call(secrets.inject_sigv4, self._handle.get(), text(secret), key_id, region, service)

    def forward(self) -> Response:
        """Sends the request on and waits for the response. Each call of `handle` may do so once."""
        if self._chunks is not None:
            return self.start_forward().wait()
        return Response._of(call(http.forward, self._hand_over()[0]))

    def fetch(self) -> Response:
        """Sends a side request to a destination of the `fetch` grant, and waits for a response."""
        if self._chunks is not None:
            return self.start_fetch().wait()
        return Response._of(call(http.fetch, self._hand_over()[0]))

    def start_forward(self) -> PendingResponse:
        """`forward` without waiting for the response. An iterable body is written first."""
        return self._start(http.start_forward)

    def start_fetch(self) -> PendingResponse:
        """`fetch` without waiting for the response. An iterable body is written first."""
        return self._start(http.start_fetch)

    def _start(self, start: Callable[[http.Request], http.PendingResponse]) -> PendingResponse:
        resource, write_body = self._hand_over()
        pending = PendingResponse(start(resource))
        write_body()
        return pending

    @staticmethod
    def _of(resource: http.Request) -> Request:
        request = Request.__new__(Request)
        request._handle = Handle(resource, "request")
        return request


class Response(_Message[http.Response]):
    """A response in the host. Return it to answer with it."""

    def __init__(
        self, body: Content = None, *, status: int = 200, headers: HeaderItems = ()
    ) -> None:
        """A `str` is sent as plain text, unless `headers` has a `content-type`."""
        if not 200 <= status <= 599:
            raise ValueError(f"a status is from 200 to 599, not {status}")
        self._handle = Handle(call(http.Response, unsigned(status)), "response")
        self._fill(body, headers)
        if isinstance(body, str):
            self.headers.setdefault("content-type", "text/plain; charset=utf-8")

    @staticmethod
    def from_json(value: object, *, status: int = 200, headers: HeaderItems = ()) -> Response:
        """A response whose body is `value` in JSON."""
        body = json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
        response = Response(body, status=status, headers=headers)
        response.headers.setdefault("content-type", "application/json")
        return response

    @property
    def status(self) -> int:
        return self._handle.get().status()

    @status.setter
    def status(self, status: int) -> None:
        call(self._handle.get().set_status, unsigned(status, 16))

    def send(self) -> None:
        """Answers now, so that the handler can go on working. It then returns `None`."""
        if Instance.has_responded:
            raise RuntimeError("a response has already been sent")
        resource, write_body = self._hand_over()
        http.respond(resource)
        Instance.has_responded = True
        write_body()

    def stream(self) -> Writer:
        """Like `send`, with a body that the handler goes on to write."""
        # The handler may yet read the old body, which takes its length and encoding along.
        self._detach_body()
        writer = self._pipe()
        self.send()
        return writer

    @staticmethod
    def _of(resource: http.Response) -> Response:
        response = Response.__new__(Response)
        response._handle = Handle(resource, "response")
        return response


class PendingResponse:
    """The response to a request that is under way. Letting go of it cancels the request."""

    def __init__(self, resource: http.PendingResponse) -> None:
        self._handle = Handle(resource, "pending response")

    def wait(self) -> Response:
        """Waits for the head of the response."""
        return Response._of(call(http.PendingResponse.wait, self._handle.take()))

    def cancel(self) -> None:
        self._handle.drop()


Action: TypeAlias = Request | Response | Denial
"""What `handle` returns. One that has called `Response.send` or `stream` returns `None`."""
