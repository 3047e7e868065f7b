"""What the API takes and returns, with its own spelling of keys. Times are in RFC 3339."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, TypedDict

from .policy import Binding, Grants

Scope = Literal["admin", "read", "attach", "approver", "events", "jobs"]
ConsoleScope = Literal["admin", "approver", "read"]


class _OAuthOptions(TypedDict, total=False):
    grant: Literal["client-credentials", "token-exchange"]
    clientId: str | None
    clientAuth: Literal["basic", "post"]
    scopes: Sequence[str]
    params: Mapping[str, str]
    identityAudience: str | None


class OAuth(_OAuthOptions):
    """Makes a secret stand for access tokens. Its value, if it has one, is the client secret."""

    tokenUrl: str


class _SecretOptions(TypedDict, total=False):
    value: str
    oauth: OAuth
    placeholder: bool
    headers: Sequence[str]
    queryKeys: Sequence[str]
    allowPlaintext: bool
    otherCredentials: bool
    expiresAt: str | datetime


class Secret(_SecretOptions):
    """A value, and the hosts that it may be sent to. Only an OAuth client needs no value."""

    hosts: Sequence[str]


class SecretInfo(TypedDict):
    name: str
    source: Literal["api", "configuration"]
    oauth: OAuth | None
    hosts: list[str]
    placeholder: bool
    headers: list[str]
    queryKeys: list[str]
    allowPlaintext: bool
    otherCredentials: bool
    expiresAt: str | None
    etag: str


class Rule(TypedDict):
    """`pattern` is None but for rules by host."""

    role: Literal["guard", "byHost", "catchAll"]
    tier: Literal["runtime", "configured"]
    pattern: str | None
    binding: Binding


class Allowance(TypedDict):
    """`expiresAt` is None if it is for good."""

    pattern: str
    expiresAt: str | None


class PolicyState(TypedDict):
    """`rules` lists what still applies, in the order of choice."""

    etag: str
    enableInternet: bool
    allowedHosts: list[str] | None
    allowances: list[Allowance]
    deniedHosts: list[str]
    tunnels: list[str]
    peers: list[str]
    rules: list[Rule]


class ContainerSummary(TypedDict):
    """In a fleet, `host` is the name of the host that has it, if one has."""

    id: str
    labels: dict[str, str]
    createdAt: str
    attached: bool
    locked: bool
    blocked: bool
    host: str | None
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
    """`container` is None if it is not bound to one, and `tenant` but for a `jobs` token."""

    name: str
    scope: Scope
    container: str | None
    tenant: str | None
    createdAt: str


class NewToken(TokenInfo):
    """No later call returns `token`."""

    token: str


class Caller(TypedDict):
    """`name` is as the history shows it: `token:NAME`, or `local` for the control socket."""

    name: str
    scope: Scope
    tenant: str | None


class ConsoleLink(TypedDict):
    """`url` holds a credential. It signs in once."""

    url: str
    expiresAt: str


class HostInfo(TypedDict):
    """A member of a fleet. Its `id` is a new one each time that it joins."""

    id: str
    name: str
    version: str
    containers: int
    leaseMs: int


class Health(TypedDict):
    status: str
    version: str


class IdentityKeys(TypedDict):
    """A JSON Web Key Set."""

    keys: list[dict[str, str]]


class IdentityProvider(TypedDict):
    """The document of OpenID Connect Discovery."""

    issuer: str
    jwks_uri: str
    response_types_supported: list[str]
    subject_types_supported: list[str]
    id_token_signing_alg_values_supported: list[str]
