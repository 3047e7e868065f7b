"""Definitions that the clients, the origin and the checker share."""

import re
import secrets
from dataclasses import dataclass

ORIGIN = "origin.test"
REFUSING = "refusing.test"
SECRET = re.compile(rb"sk[0-9a-f]{40}")
EVENTS = 5
UPLOAD_BYTES = 100_000
# The server's timeout for an origin that hangs.
FIRST_BYTE_SECONDS = 3


def new_secret() -> str:
    return f"sk{secrets.token_hex(20)}"


@dataclass(frozen=True)
class Result:
    """One request, as its client saw it. All processes share the monotonic clock."""

    kind: str
    transport: str
    started: int
    ended: int
    outcome: str
    fault: str | None
