"""What the API takes and returns, with its own spelling of keys. Times are in RFC 3339."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, TypedDict

from .policy import Binding, Grants

Scope = Literal["admin", "read", "attach", "approver", "events"]


class _SecretOptions(TypedDict, total=False):
    placeholder: bool
    headers: Sequence[str]
    queryKeys: Sequence[str]
    allowPlaintext: bool
    expiresAt: str | datetime


class Secret(_SecretOptions):
    """A value, and the hosts that it may be sent to."""

    value: str
    hosts: Sequence[str]


class SecretInfo(TypedDict):
    name: str
    source: Literal["api", "configuration"]
    hosts: list[str]
    placeholder: bool
    headers: list[str]
    queryKeys: list[str]
    allowPlaintext: bool
    expiresAt: str | None
    etag: str


class Rule(TypedDict):
    """`pattern` is None but for rules by host."""

    role: Literal["guard", "byHost", "catchAll"]
    tier: Literal["runtime", "configured"]
    pattern: str | None
    binding: Binding


class PolicyState(TypedDict):
    """`rules` lists what still applies, in the order of choice."""

    etag: str
    enableInternet: bool
    allowedHosts: list[str] | None
    deniedHosts: list[str]
    rules: list[Rule]


class ContainerSummary(TypedDict):
    id: str
    labels: dict[str, str]
    createdAt: str
    attached: bool
    blocked: bool
    etag: str


class ContainerInfo(ContainerSummary, PolicyState):
    """`proxyUrl` is None without `--proxy-listen`, and for tokens other than `admin`."""

    caPem: str
    proxyUrl: str | None
    env: dict[str, str]
    secrets: list[SecretInfo]


class Step(TypedDict):
    stage: str
    binding: Binding | None
    reason: str


class Explanation(TypedDict):
    outcome: Literal["denied", "forwarded", "handled"]
    steps: list[Step]


class HandlerInfo(TypedDict):
    """`version` is the SHA-256 of its file."""

    name: str
    version: str
    source: Literal["stock", "configuration", "api"]
    exclusive: bool
    grants: Grants
    etag: str


class TokenInfo(TypedDict):
    name: str
    scope: Scope
    createdAt: str


class NewToken(TokenInfo):
    """No later call returns `token`."""

    token: str


class Health(TypedDict):
    status: str
    version: str
