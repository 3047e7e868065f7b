"""Finds the server's address in the arguments or the environment, and connects to it."""

import os
import re
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

from ._error import invalid

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Local:
    """The path of a control socket."""

    address: str
    prefix: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)

    def connection(self, timeout: float) -> HTTPConnection:
        return _UnixConnection(self.address, timeout)


@dataclass(frozen=True)
class Remote:
    """A `--listen` address."""

    address: str
    prefix: str
    headers: Mapping[str, str] = field(repr=False)
    host: str
    port: int
    tls: ssl.SSLContext | None

    def connection(self, timeout: float) -> HTTPConnection:
        if self.tls is None:
            return HTTPConnection(self.host, self.port, timeout=timeout)
        return HTTPSConnection(self.host, self.port, timeout=timeout, context=self.tls)


def find_endpoint(
    url: str | None, token: str | None, ca: str | None, state_dir: StrPath | None
) -> Local | Remote:
    if url is not None and state_dir is not None:
        raise invalid("pass `url` or `state_dir`, not both")
    if url is not None:
        # OUTBOUND_TOKEN is only ever sent to OUTBOUND_HOST.
        return _remote("`url`", url, token, ca)
    if state_dir is None and (server_url := os.environ.get("OUTBOUND_HOST")):
        if token is None:
            token = os.environ.get("OUTBOUND_TOKEN") or None
        return _remote("OUTBOUND_HOST", server_url, token, ca)
    if token is not None or ca is not None:
        # The socket grants admin access, which a caller who passes a token would not expect.
        raise invalid("`token` and `ca` require a URL; pass `url` or set OUTBOUND_HOST")
    directory = _default_state_dir() if state_dir is None else Path(state_dir)
    return Local(str(directory.absolute() / "control.sock"))


def _remote(source: str, text: str, token: str | None, ca: str | None) -> Remote:
    # The error messages omit the values, which may contain a credential.
    bad_url = invalid(
        f"{source} must have the form https://HOST:PORT, with no user, password or query"
    )
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        raise bad_url from None
    if url.scheme not in ("http", "https") or not url.hostname or re.search(r"[@?#\s]", text):
        raise bad_url

    headers = {}
    if token is not None:
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise invalid("the token is empty or contains invalid characters")
        headers["authorization"] = f"Bearer {token.strip()}"

    tls = _tls_context(ca) if url.scheme == "https" else None
    if port is None:
        port = 443 if tls else 80
    origin = f"{url.scheme}://{url.netloc}"
    return Remote(origin, url.path.rstrip("/"), headers, url.hostname, port, tls)


def _tls_context(ca: str | None) -> ssl.SSLContext:
    if ca is None:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=ca)
    except (ssl.SSLError, TypeError, ValueError):
        raise invalid("`ca` must be the PEM text of a certificate, not a path") from None
    return context


def _default_state_dir() -> Path:
    if directory := os.environ.get("OUTBOUND_STATE_DIR"):
        return Path(directory)
    xdg = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (xdg if xdg.is_absolute() else Path.home() / ".local/state") / "outbound"


class _UnixConnection(HTTPConnection):
    def __init__(self, path: str, timeout: float) -> None:
        super().__init__("localhost", timeout=timeout)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)
