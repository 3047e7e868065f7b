"""Holds each request, at the origin and at its client, against the ledger."""

import threading
import time
from collections import Counter

from steady.soak.ledger import Ledger, Life, Policy
from steady.soak.protocol import Result

SHOWN = 20
# For each kind of request that is forwarded: the event that it is, and its right outcomes.
_FORWARDED = {
    "echo": ("reply whole", {"200"}),
    "trap": ("reply whole", {"200"}),
    "upload": ("upload whole", {"200"}),
    "stream": ("stream whole", {"200"}),
    "leave": ("stream left by its client", {"left"}),
    "reset": ("origin reset", {"502 upstream-error"}),
    "hang": ("origin hung", {"504 upstream-silent"}),
    "refuse": ("origin refused", {"502 upstream-unreachable"}),
    "cut": ("origin cut a body", {"cut", "502 body-error"}),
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


class Judge:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.events: Counter[str] = Counter()
        self.requests = 0
        self.wrong = 0
        self.first_wrong: list[str] = []
        self._lock = threading.Lock()

    def note(self, event: str) -> None:
        with self._lock:
            self.events[event] += 1

    def condemn(self, why: str) -> None:
        with self._lock:
            self.wrong += 1
            if self.wrong <= SHOWN:
                self.first_wrong.append(why)

    def arrived(self, ticket: str, token: str, code: str | None) -> None:
        """`token` is the policy's marker and the secret, and `code` the version of the handler."""
        name, _, started = ticket.partition("/")
        life = self.ledger.lives.get(name)
        if life is None:
            return self.condemn(f"a request of nobody's reached the origin: {ticket!r}")
        span = int(started), time.monotonic_ns()
        marker, _, secret = token.partition(" ")
        policies = life.policy.between(*span)
        met = next((policy for policy in policies if policy.marker == marker), None)
        codes = self.ledger.code.between(*span) if met and met.handler == "marker" else [None]
        if met is None:
            self.condemn(f"{ticket} reached the origin by the policy {marker!r}, under {policies}")
        elif secret not in life.secret.between(*span):
            self.condemn(f"{ticket} carried a secret that is not its container's current one")
        elif code not in codes:
            self.condemn(f"{ticket} met the code {code}, and not one of {codes}")
        else:
            self.note(f"arrived through {met.handler}")

    def answered(self, life: Life, result: Result) -> None:
        with self._lock:
            self.requests += 1
        policies = life.policy.between(result.started, result.ended)
        allowed = set[str]().union(*(_outcomes(result.kind, policy) for policy in policies))
        if len(policies) > 1 and any(policy.handler == "noHttp" for policy in policies):
            # A lockdown overtakes what has not left, and ends an upload.
            allowed |= {"403 revoked", "closed"} if result.kind == "upload" else {"403 revoked"}
        event, forwarded = _FORWARDED[result.kind]
        if result.fault or result.outcome not in allowed:
            why = result.fault or f"got {result.outcome}, and not one of {sorted(allowed)}"
            took = (result.ended - result.started) / 1e6
            self.condemn(f"{life.name}, {result.kind}, {result.transport}, {took:.0f} ms: {why}")
        elif result.outcome == "403 no-http":
            self.note("denied by noHttp")
        elif result.outcome == "502 handler-trap":
            self.note("handler trapped")
        elif result.outcome in forwarded:
            self.note(event)
            self.note(result.transport)
        else:
            self.note("ended by a lockdown or a deletion")
