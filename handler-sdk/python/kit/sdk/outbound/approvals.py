"""Asks a person to approve a request.

Importing this module makes every request of the container wait for two disk writes.
"""

from datetime import timedelta

from wit_world.imports import approvals as _approvals

from ._errors import Denial, HostError
from ._message import Request
from ._runtime import call
from ._values import milliseconds, printable

__all__ = ["require"]


def require(
    request: Request,
    reason: str,
    *,
    wait: timedelta = timedelta(0),
    valid: timedelta = timedelta(minutes=15),
) -> None:
    """Asks a person to approve this exact method, URL and body, and waits up to `wait`.

    An approval expires after `valid`. It is used up when the request is sent upstream, and the
    request must not change before then. Without an approval, this raises a `Denial` with the code
    `approval-required` or `approval-denied`.
    """
    wait_ms, valid_ms = milliseconds(wait, 32), milliseconds(valid, 32)
    try:
        call(_approvals.require, request._with_body(), printable(reason), wait_ms, valid_ms)
    except HostError as error:
        # A guard in observe mode lets a request through after a denial, but not after an error.
        if error.code in ("approval-required", "approval-denied"):
            raise Denial(error.code, error.message) from None
        raise
