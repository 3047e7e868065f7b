"""Types for the params of the stock handlers that use the history.

A field is written `path:N`, `query:KEY`, `header:NAME` or `json:/POINTER`.
"""

from collections.abc import Sequence
from typing import Literal, TypedDict

from .policy import Filters


class _ApprovalTimes(TypedDict, total=False):
    waitSeconds: int
    validSeconds: int


class Vouched(TypedDict, total=False):
    event: str
    services: Sequence[str]
    fields: Sequence[str]
    exceptMethods: Sequence[str]
    requireDestination: bool


_TaintOptions = TypedDict(
    "_TaintOptions",
    {"except": Filters, "then": Literal["deny", "reads", "approval"], "vouched": Vouched},
    total=False,
)


class Taint(_TaintOptions, _ApprovalTimes):
    """`waitSeconds` and `validSeconds` apply only if `then` is `approval`."""

    sources: Filters


class _RateLimitOptions(TypedDict, total=False):
    windowSeconds: int
    methods: Sequence[str]
    count: Literal["attempts", "successes"]
    sum: str
    name: str


class RateLimit(_RateLimitOptions):
    """`sum` is `bytes` or a field, and `name` applies only to the sum of a field."""

    limit: int


class RequireApproval(_ApprovalTimes, total=False):
    reason: str
    reads: bool


class Passes(TypedDict):
    field: str
    equals: str


class _RequireCheckOptions(TypedDict, total=False):
    checks: Filters
    name: str
    subject: str
    checkSubject: str
    passes: Passes
    maxAgeSeconds: int


class RequireCheck(_RequireCheckOptions):
    """`subject` and `checkSubject` are fields."""

    publishes: Filters
