"""Asking a person.

Importing this makes each request of the handler's container wait for two writes to disk.
"""

from datetime import timedelta

from wit_world.imports import approvals as _approvals

from ._errors import Denial, HostError
from ._host import call
from ._message import Request
from ._values import milliseconds, printable

__all__ = ["require"]


def require(
    request: Request,
    reason: str,
    *,
    wait: timedelta = timedelta(0),
    valid: timedelta = timedelta(minutes=15),
) -> None:
    """Asks about exactly this method, URL and body, and waits up to `wait` for the answer.

    An approval lasts for `valid`, and is spent as the request leaves, which it must do unchanged.
    Without one, this raises a `Denial` with the code `approval-required` or `approval-denied`.
    """
    wait_ms, valid_ms = milliseconds(wait, 32), milliseconds(valid, 32)
    try:
        call(_approvals.require, request._whole(), printable(reason), wait_ms, valid_ms)
    except HostError as error:
        # A guard that only observes lets a denial pass, and never an error.
        if error.code in ("approval-required", "approval-denied"):
            raise Denial(error.code, error.message) from None
        raise
