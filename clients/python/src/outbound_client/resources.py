"""The API's resources. Keys are spelled as in the API. Times are in RFC 3339."""

from typing import Literal

from ._generated import (
    Allowance,
    Caller,
    ConsoleLink,
    ContainerInfo,
    ContainerSummary,
    Explanation,
    HandlerInfo,
    Health,
    HostInfo,
    IdentityKeys,
    IdentityProvider,
    NewToken,
    OAuth,
    PolicyState,
    Rule,
    Scope,
    Secret,
    SecretInfo,
    Step,
    TokenInfo,
)

__all__ = [
    "Allowance",
    "Caller",
    "ConsoleLink",
    "ConsoleScope",
    "ContainerInfo",
    "ContainerSummary",
    "Explanation",
    "HandlerInfo",
    "Health",
    "HostInfo",
    "IdentityKeys",
    "IdentityProvider",
    "NewToken",
    "OAuth",
    "PolicyState",
    "Rule",
    "Scope",
    "Secret",
    "SecretInfo",
    "Step",
    "TokenInfo",
]

ConsoleScope = Literal["admin", "approver", "read"]
