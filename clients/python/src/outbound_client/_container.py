"""The routes of one container."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal

from ._encoding import given
from ._entries import read_entry
from ._transport import Transport, segment
from .history import Entry, EntryKind, EntryState, Notes, Outcome, Overview, RecordedEvent, Verdict
from .policy import Binding, Filters, Params, Policy
from .resources import ContainerInfo, ContainerSummary, Explanation, PolicyState, Secret, SecretInfo


class Container:
    """One container of a host, from `Outbound.container`.

    A change holds for the next request on every connection once its call returns. Each `set_` makes
    a runtime override, and its `reset_` brings back what was configured. With `if_match`, an `etag`
    from an earlier reply, a change fails with `precondition-failed` if another came first.
    """

    def __init__(self, transport: Transport, id: str) -> None:
        self.id = id
        self._call = transport.call
        self._pages = transport.pages
        self._follow = transport.follow
        self._path = f"/v1/containers/{segment(id)}"

    def __repr__(self) -> str:
        return f"<Container {self.id}>"

    def put(
        self,
        *,
        policy: Policy | None = None,
        secrets: Mapping[str, Secret] | None = None,
        labels: Mapping[str, str] | None = None,
        if_match: str | None = None,
        create_only: bool = False,
    ) -> ContainerInfo:
        """Registers it. Repeating this keeps the CA, the overrides and whatever is left out."""
        spec = given(policy=policy, secrets=secrets, labels=labels)
        return self._call(
            ContainerInfo, "PUT", self._path, spec, if_match=if_match, create_only=create_only
        )

    def get(self) -> ContainerInfo:
        return self._call(ContainerInfo, "GET", self._path)

    def delete(self, *, if_match: str | None = None) -> None:
        self._call(object, "DELETE", self._path, if_match=if_match)

    def lock(self) -> ContainerSummary:
        """Ends all of its traffic, and denies requests and actions with `locked-down`.

        The policy and the `etag` stay as they are. Only `unlock` lifts it.
        """
        return self._call(ContainerSummary, "PUT", f"{self._path}/lockdown")

    def unlock(self) -> ContainerSummary:
        """Lifts a lockdown. The policy applies again, as it was last set."""
        return self._call(ContainerSummary, "DELETE", f"{self._path}/lockdown")

    def explain(self, url: str, *, method: str = "GET") -> Explanation:
        """Which rules and handlers a request would meet, and why. It runs no handler."""
        query = {"url": url, "method": method}
        return self._call(Explanation, "GET", f"{self._path}/explain", query=query)

    def set_outbound_handler(
        self,
        handler: str,
        params: Params | None = None,
        *,
        match: Filters | None = None,
        except_: Filters | None = None,
        exclusive: bool | None = None,
        if_match: str | None = None,
    ) -> PolicyState:
        """Sets the catch-all handler. If `exclusive`, it also beats rules by host."""
        binding = _binding(handler, params, match, except_) | given(exclusive=exclusive)
        return self._change("PUT", "outbound-handler", binding, if_match)

    def reset_outbound_handler(self, *, if_match: str | None = None) -> PolicyState:
        return self._change("DELETE", "outbound-handler", None, if_match)

    def set_outbound_by_host(
        self,
        pattern: str,
        handler: str,
        params: Params | None = None,
        *,
        match: Filters | None = None,
        except_: Filters | None = None,
        if_match: str | None = None,
    ) -> PolicyState:
        """Sets the runtime rule for one pattern, and keeps the others."""
        rules = {pattern: _binding(handler, params, match, except_)}
        return self._change("PATCH", "outbound-by-host", rules, if_match)

    def remove_outbound_by_host(self, pattern: str, *, if_match: str | None = None) -> PolicyState:
        """Removes the runtime rule for one pattern. A configured one applies again."""
        return self.update_outbound_by_hosts({pattern: None}, if_match=if_match)

    def set_outbound_by_hosts(
        self, rules: Mapping[str, Binding | str], *, if_match: str | None = None
    ) -> PolicyState:
        """Replaces all runtime rules by host. A name alone stands for a binding with no params."""
        return self._change("PUT", "outbound-by-host", _expand_names(rules), if_match)

    def update_outbound_by_hosts(
        self, rules: Mapping[str, Binding | str | None], *, if_match: str | None = None
    ) -> PolicyState:
        """Changes several runtime rules by host at once. None removes one."""
        return self._change("PATCH", "outbound-by-host", _expand_names(rules), if_match)

    def reset_outbound_by_hosts(self, *, if_match: str | None = None) -> PolicyState:
        return self._change("DELETE", "outbound-by-host", None, if_match)

    def set_allowed_hosts(
        self, patterns: Sequence[str], *, if_match: str | None = None
    ) -> PolicyState:
        """Denies every host outside `patterns`, so `[]` denies all."""
        return self._change("PUT", "allowed-hosts", patterns, if_match)

    def allow_host(self, pattern: str, *, if_match: str | None = None) -> PolicyState:
        """Adds to the allowed hosts. With no list this makes one, which denies all others."""
        return self.update_allowed_hosts(add=[pattern], if_match=if_match)

    def remove_allowed_host(self, pattern: str, *, if_match: str | None = None) -> PolicyState:
        return self.update_allowed_hosts(remove=[pattern], if_match=if_match)

    def update_allowed_hosts(
        self, *, add: Sequence[str] = (), remove: Sequence[str] = (), if_match: str | None = None
    ) -> PolicyState:
        return self._change("PATCH", "allowed-hosts", {"add": add, "remove": remove}, if_match)

    def reset_allowed_hosts(self, *, if_match: str | None = None) -> PolicyState:
        return self._change("DELETE", "allowed-hosts", None, if_match)

    def set_allowance(
        self, pattern: str, *, for_seconds: int | None = None, if_match: str | None = None
    ) -> PolicyState:
        """Lets it reach a host past `allowedHosts` and `allowHosts`, by default for good.

        A denied host is a `conflict`.
        """
        term = given(forSeconds=for_seconds)
        return self._change("PUT", f"allowances/{segment(pattern)}", term, if_match)

    def delete_allowance(self, pattern: str, *, if_match: str | None = None) -> PolicyState:
        return self._change("DELETE", f"allowances/{segment(pattern)}", None, if_match)

    def set_denied_hosts(
        self, patterns: Sequence[str], *, if_match: str | None = None
    ) -> PolicyState:
        """Takes the place of the configured list."""
        return self._change("PUT", "denied-hosts", patterns, if_match)

    def deny_host(self, pattern: str, *, if_match: str | None = None) -> PolicyState:
        return self.update_denied_hosts(add=[pattern], if_match=if_match)

    def remove_denied_host(self, pattern: str, *, if_match: str | None = None) -> PolicyState:
        return self.update_denied_hosts(remove=[pattern], if_match=if_match)

    def update_denied_hosts(
        self, *, add: Sequence[str] = (), remove: Sequence[str] = (), if_match: str | None = None
    ) -> PolicyState:
        return self._change("PATCH", "denied-hosts", {"add": add, "remove": remove}, if_match)

    def reset_denied_hosts(self, *, if_match: str | None = None) -> PolicyState:
        return self._change("DELETE", "denied-hosts", None, if_match)

    def set_guards(self, guards: Sequence[Binding], *, if_match: str | None = None) -> PolicyState:
        """Takes the place of the configured guards. Every request meets them, in order."""
        return self._change("PUT", "guards", guards, if_match)

    def reset_guards(self, *, if_match: str | None = None) -> PolicyState:
        return self._change("DELETE", "guards", None, if_match)

    def set_secret(self, name: str, secret: Secret, *, if_match: str | None = None) -> SecretInfo:
        """Adds or rotates a secret of its own, which wins over a shared one of the same name."""
        path = f"{self._path}/secrets/{segment(name)}"
        return self._call(SecretInfo, "PUT", path, secret, if_match=if_match)

    def delete_secret(self, name: str, *, if_match: str | None = None) -> None:
        self._call(object, "DELETE", f"{self._path}/secrets/{segment(name)}", if_match=if_match)

    def history(
        self,
        *,
        state: EntryState | Sequence[EntryState] | None = None,
        kind: EntryKind | Sequence[EntryKind] | None = None,
        method: str | Sequence[str] | None = None,
        action: str | Sequence[str] | None = None,
        host: str | None = None,
        since: str | datetime | None = None,
        after: int | None = None,
        before: int | None = None,
        last: int | None = None,
        page_size: int | None = None,
    ) -> Iterator[Entry]:
        """Its history so far, oldest first, `after` one position and `before` another.

        An entry must pass each filter that is given. A list stands for any of its members. `last`,
        in place of `after`, keeps the newest so many, up to 1000.
        """
        filters = given(
            state=state, kind=kind, method=method, action=action, host=host, since=since
        )
        return self._pages(
            Entry, f"{self._path}/history", after, page_size, before=before, last=last, **filters
        )

    def follow_history(
        self,
        *,
        state: EntryState | Sequence[EntryState] | None = None,
        kind: EntryKind | Sequence[EntryKind] | None = None,
        method: str | Sequence[str] | None = None,
        action: str | Sequence[str] | None = None,
        host: str | None = None,
        since: str | datetime | None = None,
        after: int | None = None,
    ) -> Generator[Entry, None, None]:
        """As `history`, and then each entry as it comes. `close` frees its connection.

        It ends with the container, the host or the token. To go on from there, or after an error,
        give the last `position` as `after`.
        """
        filters = given(
            state=state, kind=kind, method=method, action=action, host=host, since=since
        )
        return self._follow(read_entry, f"{self._path}/history", after=after, **filters)

    def overview(self) -> Overview:
        """Sums up its history: milestones, taint, budgets and traffic."""
        return self._call(Overview, "GET", f"{self._path}/overview")

    def get_notes(self, id: str) -> Notes:
        """Why a recent request was refused, and what its handlers logged, by its entry's `id`."""
        return self._call(Notes, "GET", f"{self._path}/notes/{segment(id)}")

    def record_event(
        self,
        name: str,
        *,
        resource: str | None = None,
        key: str | None = None,
        amount: int | None = None,
        attributes: Mapping[str, object] | None = None,
        state: Literal[Outcome, "pending"] | None = None,
        id: str | None = None,
        timeout_seconds: int | None = None,
    ) -> RecordedEvent:
        """Adds a fact to the series `event:NAME`. If `pending`, its outcome is reported later."""
        event = given(
            name=name,
            resource=resource,
            key=key,
            amount=amount,
            attributes=attributes,
            state=state,
            id=id,
            timeoutSeconds=timeout_seconds,
        )
        return self._call(RecordedEvent, "POST", f"{self._path}/events", event)

    def ask_action(
        self,
        name: str,
        *,
        resource: str | None = None,
        input: object = None,
        reads: bool | None = None,
        id: str | None = None,
        timeout_seconds: int | None = None,
    ) -> Verdict:
        """Takes an action through the guards. A denial is no error: look at `allowed`.

        `resource` is logged. `input` is not: guards see it as the body. Without an outcome in
        `timeout_seconds`, by default an hour, the outcome is unknown.
        """
        action = given(
            name=name,
            resource=resource,
            input=input,
            reads=reads,
            id=id,
            timeoutSeconds=timeout_seconds,
        )
        return self._call(Verdict, "POST", f"{self._path}/actions", action)

    def report_outcome(self, id: str, state: Outcome) -> None:
        """Settles an action that was allowed, or an event that is pending."""
        self._call(object, "PUT", f"{self._path}/outcomes/{segment(id)}", {"state": state})

    def _change(self, method: str, part: str, body: object, if_match: str | None) -> PolicyState:
        return self._call(PolicyState, method, f"{self._path}/{part}", body, if_match=if_match)


def _binding(
    handler: str, params: Params | None, match: Filters | None, except_: Filters | None
) -> dict[str, object]:
    return given(handler=handler, params=params, match=match, **{"except": except_})


def _expand_names(rules: Mapping[str, Binding | str | None]) -> dict[str, object]:
    return {
        pattern: {"handler": rule} if isinstance(rule, str) else rule
        for pattern, rule in rules.items()
    }
