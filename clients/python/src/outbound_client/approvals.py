"""Requests for a person's approval. Times are in RFC 3339."""

from typing import Literal, TypedDict

ApprovalState = Literal["pending", "granted", "denied", "spent", "revoked", "expired"]


class Approval(TypedDict):
    """`digest` is of the method, the URL and the whole body. An action's `url` is its name and its
    resource. `approver` is `token:NAME`, or `local` for the control socket."""

    id: str
    container: str
    state: ApprovalState
    reason: str
    method: str
    url: str
    bodyLength: int
    bodyStart: str
    digest: str
    askedAt: str
    expiresAt: str
    approver: str | None
