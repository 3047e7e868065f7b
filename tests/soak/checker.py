"""Checks each request against the log of changes, both at the origin and at the client."""

import threading
import time
from collections import Counter

from soak.protocol import Result
from soak.timeline import ChangeLog, Policy, Registration

SHOWN = 20
# For each kind of request that is forwarded: the event to count, and the correct outcomes.
_FORWARDED = {
    "echo": ("reply complete", {"200"}),
    "trap": ("reply complete", {"200"}),
    "upload": ("upload complete", {"200"}),
    "stream": ("stream complete", {"200"}),
    "leave": ("stream closed by its client", {"left"}),
    "reset": ("origin reset", {"502 upstream-error"}),
    "hang": ("origin hung", {"504 upstream-silent"}),
    "refuse": ("origin refused", {"502 upstream-unreachable"}),
    "cut": ("origin truncated a body", {"cut", "502 body-error"}),
}
REQUIRED = (
    *{event for event, _ in _FORWARDED.values()},
    *(f"{wire}, {use}" for wire in ("plain", "TLS") for use in ("keep-alive", "new connection")),
    "handler trapped",
    "denied by noHttp",
    "arrived through marker",
    "arrived through injectSecret",
)


def _outcomes(kind: str, policy: Policy) -> set[str]:
    if policy.handler == "deleted":
        return {"403 revoked", "closed", "cut", "no answer"}
    if policy.handler == "noHttp":
        return {"403 no-http"}
    if (kind, policy.handler) == ("trap", "marker"):
        return {"502 handler-trap"}
    return _FORWARDED[kind][1]


class Checker:
    def __init__(self, changes: ChangeLog) -> None:
        self.changes = changes
        self.events: Counter[str] = Counter()
        self.requests = 0
        self.wrong = 0
        self.first_wrong: list[str] = []
        self._lock = threading.Lock()

    def count(self, event: str) -> None:
        with self._lock:
            self.events[event] += 1

    def record_wrong(self, why: str) -> None:
        with self._lock:
            self.wrong += 1
            if self.wrong <= SHOWN:
                self.first_wrong.append(why)

    def arrived(self, request_id: str, token: str, code: str | None) -> None:
        """`token` is the policy's marker and the secret, and `code` the version of the handler."""
        name, _, started = request_id.partition("/")
        registration = self.changes.registrations.get(name)
        if registration is None:
            return self.record_wrong(
                f"a request of an unknown container reached the origin: {request_id!r}"
            )
        span = int(started), time.monotonic_ns()
        marker, _, secret = token.partition(" ")
        policies = registration.policy.between(*span)
        applied = next((policy for policy in policies if policy.marker == marker), None)
        codes = (
            self.changes.code.between(*span) if applied and applied.handler == "marker" else [None]
        )
        if applied is None:
            self.record_wrong(
                f"{request_id} reached the origin by the policy {marker!r}, under {policies}"
            )
        elif secret not in registration.secret.between(*span):
            self.record_wrong(
                f"{request_id} carried a secret that is not its container's current one"
            )
        elif code not in codes:
            self.record_wrong(f"{request_id} ran the code {code} instead of one of {codes}")
        else:
            self.count(f"arrived through {applied.handler}")

    def answered(self, registration: Registration, result: Result) -> None:
        with self._lock:
            self.requests += 1
        policies = registration.policy.between(result.started, result.ended)
        allowed = set[str]().union(*(_outcomes(result.kind, policy) for policy in policies))
        if len(policies) > 1 and any(policy.handler == "noHttp" for policy in policies):
            # A lockdown revokes a request that has not been sent upstream, and ends an upload.
            allowed |= {"403 revoked", "closed"} if result.kind == "upload" else {"403 revoked"}
        event, forwarded = _FORWARDED[result.kind]
        if result.fault or result.outcome not in allowed:
            why = result.fault or f"got {result.outcome} instead of one of {sorted(allowed)}"
            took = (result.ended - result.started) / 1e6
            self.record_wrong(
                f"{registration.name}, {result.kind}, {result.transport}, {took:.0f} ms: {why}"
            )
        elif result.outcome == "403 no-http":
            self.count("denied by noHttp")
        elif result.outcome == "502 handler-trap":
            self.count("handler trapped")
        elif result.outcome in forwarded:
            self.count(event)
            self.count(result.transport)
        else:
            self.count("ended by a lockdown or a deletion")
