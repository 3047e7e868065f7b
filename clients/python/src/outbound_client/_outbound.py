"""The routes of the host as a whole."""

import math
import os
from collections.abc import Generator, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

from ._connection import StrPath, find_endpoint
from ._container import Container
from ._encoding import conceal, given
from ._entries import read_activity
from ._error import invalid
from ._transport import Transport, segment
from .approvals import Approval, ApprovalState
from .history import ActivityEvent, AuditLink, Entry, EntryKind, EntryState
from .jobs import JobLog, JobManifest, JobResult
from .policy import Grants
from .resources import (
    Caller,
    ConsoleLink,
    ConsoleScope,
    ContainerSummary,
    HandlerInfo,
    Health,
    HostInfo,
    IdentityKeys,
    IdentityProvider,
    NewToken,
    Scope,
    Secret,
    SecretInfo,
    TokenInfo,
)


class Outbound:
    """A client of one `outbound serve`. It holds no connection, and threads may share it.

    Give the `url` of its `--listen` address with a `token`, and as `ca` the PEM text of the
    authorities to trust if the usual ones will not do; or give its `state_dir`. With neither it
    uses OUTBOUND_HOST with OUTBOUND_TOKEN, else the socket in OUTBOUND_STATE_DIR, else the one in
    the default state directory. `timeout` is how many seconds the host may be silent in a call.

    Lists start `after` a name, and fetch `page_size` items at a time as they are iterated.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        ca: str | None = None,
        state_dir: StrPath | None = None,
        timeout: float = 120,
    ) -> None:
        self._transport = Transport(find_endpoint(url, token, ca, state_dir), timeout)
        self._call = self._transport.call
        self._pages = self._transport.pages

    def __repr__(self) -> str:
        return f"<Outbound {self._transport.endpoint.address}>"

    def health(self) -> Health:
        """Fails with `unhealthy` and the cause if the server cannot do its job."""
        return self._call(Health, "GET", "/v1/health")

    def open_api(self) -> dict[str, Any]:
        return self._call(dict[str, Any], "GET", "/v1/openapi.json")

    def identity_keys(self) -> IdentityKeys:
        """The keys that containers' identity tokens are checked with."""
        return self._call(IdentityKeys, "GET", "/.well-known/jwks.json")

    def identity_provider(self) -> IdentityProvider:
        return self._call(IdentityProvider, "GET", "/.well-known/openid-configuration")

    def list_hosts(
        self, *, after: str | None = None, page_size: int | None = None
    ) -> Iterator[HostInfo]:
        """The members of the fleet. A host that is in none lists nothing."""
        return self._pages(HostInfo, "/v1/hosts", after, page_size)

    def container(self, id: str) -> Container:
        """A handle on a container. This makes no call: `put` registers the container."""
        return Container(self._transport, id)

    def list_containers(
        self, *, label: str | None = None, after: str | None = None, page_size: int | None = None
    ) -> Iterator[ContainerSummary]:
        """All containers, or those with a `label`, written `KEY=VALUE`."""
        return self._pages(ContainerSummary, "/v1/containers", after, page_size, label=label)

    def set_secret(
        self, name: str, secret: Secret, *, if_match: str | None = None, create_only: bool = False
    ) -> SecretInfo:
        """Adds or rotates a secret that all containers share."""
        path = f"/v1/secrets/{segment(name)}"
        return self._call(
            SecretInfo, "PUT", path, secret, if_match=if_match, create_only=create_only
        )

    def delete_secret(self, name: str, *, if_match: str | None = None) -> None:
        self._call(object, "DELETE", f"/v1/secrets/{segment(name)}", if_match=if_match)

    def list_secrets(
        self, *, after: str | None = None, page_size: int | None = None
    ) -> Iterator[SecretInfo]:
        return self._pages(SecretInfo, "/v1/secrets", after, page_size)

    def put_handler(
        self,
        name: str,
        wasm: bytes,
        *,
        exclusive: bool | None = None,
        if_match: str | None = None,
        create_only: bool = False,
    ) -> HandlerInfo:
        """Uploads a handler or a new version. It keeps its grants, and `exclusive` if not given."""
        return self._call(
            HandlerInfo,
            "PUT",
            f"/v1/handlers/{segment(name)}",
            wasm,
            query=None if exclusive is None else {"exclusive": str(exclusive).lower()},
            if_match=if_match,
            create_only=create_only,
        )

    def set_grants(self, name: str, grants: Grants, *, if_match: str | None = None) -> HandlerInfo:
        path = f"/v1/handlers/{segment(name)}/grants"
        return self._call(HandlerInfo, "PUT", path, grants, if_match=if_match)

    def get_handler(self, name: str) -> HandlerInfo:
        return self._call(HandlerInfo, "GET", f"/v1/handlers/{segment(name)}")

    def delete_handler(self, name: str, *, if_match: str | None = None) -> None:
        """Fails with `conflict` while a policy or a grant names it."""
        self._call(object, "DELETE", f"/v1/handlers/{segment(name)}", if_match=if_match)

    def list_handlers(
        self, *, after: str | None = None, page_size: int | None = None
    ) -> Iterator[HandlerInfo]:
        return self._pages(HandlerInfo, "/v1/handlers", after, page_size)

    def create_token(
        self, name: str, scope: Scope, *, container: str | None = None, tenant: str | None = None
    ) -> NewToken:
        """With `container`, an `attach` or `events` token is for it alone, and ends with it.

        A `jobs` token is for the jobs and inputs of its `tenant`.
        """
        body = given(name=name, scope=scope, container=container, tenant=tenant)
        return self._call(NewToken, "POST", "/v1/tokens", body)

    def delete_token(self, name: str) -> None:
        self._call(object, "DELETE", f"/v1/tokens/{segment(name)}")

    def list_tokens(
        self, *, after: str | None = None, page_size: int | None = None
    ) -> Iterator[TokenInfo]:
        return self._pages(TokenInfo, "/v1/tokens", after, page_size)

    def caller(self) -> Caller:
        """Who the host takes this client for."""
        return self._call(Caller, "GET", "/v1/caller")

    def create_console_link(self, *, scope: ConsoleScope | None = None) -> ConsoleLink:
        """A link that signs a browser in to the console once. The scope is `admin` by default."""
        link = self._call(ConsoleLink, "POST", "/v1/console/links", given(scope=scope))
        conceal(link, "url")
        return link

    def run_job(
        self,
        manifest: JobManifest,
        *,
        tenant: str | None = None,
        engine: Literal["docker", "podman"] | None = None,
        inputs: StrPath | None = None,
        timeout: float | None = None,
    ) -> JobResult:
        """Runs a job unless its ID has run, and waits for the result. It is safe to repeat.

        A job that failed is no error: look at `status`. The client's timeout does not bound the
        wait; this `timeout` does, without stopping the job. `tenant` is by default the token's own,
        or else `default`. Only an admin may choose the `engine`, and only on the control socket a
        folder of `inputs` in place of the tenant's.
        """
        if timeout is not None and not timeout > 0:
            raise invalid("`timeout` must be above zero, or None to wait for as long as it takes")
        # The host has a working directory of its own.
        folder = None if inputs is None else os.path.abspath(inputs)
        query = given(tenant=tenant, engine=engine, inputs=folder)
        patience = math.inf if timeout is None else timeout
        return self._call(JobResult, "POST", "/v1/jobs", manifest, query=query, patience=patience)

    def get_job(self, id: str, *, tenant: str | None = None) -> JobResult:
        """By its `request_id`. This does not wait: the `status` may be `running`."""
        return self._call(JobResult, "GET", f"/v1/jobs/{segment(id)}", query={"tenant": tenant})

    def get_job_log(self, id: str, *, tenant: str | None = None) -> JobLog:
        """Fails with `conflict` while the job runs."""
        return self._call(JobLog, "GET", f"/v1/jobs/{segment(id)}/log", query={"tenant": tenant})

    def list_approvals(
        self,
        *,
        state: ApprovalState | Sequence[ApprovalState] | None = None,
        container: str | None = None,
        after: str | None = None,
        page_size: int | None = None,
    ) -> Iterator[Approval]:
        """Oldest first."""
        return self._pages(
            Approval, "/v1/approvals", after, page_size, state=state, container=container
        )

    def get_approval(self, id: str) -> Approval:
        return self._call(Approval, "GET", f"/v1/approvals/{segment(id)}")

    def grant_approval(self, id: str, *, digest: str | None = None) -> Approval:
        """Lets the request go, once. Fails with `conflict` if `digest` is not the request's."""
        return self._decide(id, "grant", digest)

    def deny_approval(self, id: str, *, digest: str | None = None) -> Approval:
        """Refuses the request, and the same one again until the approval expires."""
        return self._decide(id, "deny", digest)

    def revoke_approval(self, id: str, *, digest: str | None = None) -> Approval:
        """Withdraws an approval that is not spent, or a denial. The same request then asks anew."""
        return self._decide(id, "revoke", digest)

    def activity(
        self,
        *,
        container: str | Sequence[str] | None = None,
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
        """As `Container.history`, of all containers and with the `admin` entries.

        Its places are the audit log's sequences.
        """
        filters = given(
            state=state, kind=kind, method=method, action=action, host=host, since=since
        )
        filters |= given(container=container, before=before, last=last)
        return self._pages(Entry, "/v1/activity", after, page_size, **filters)

    def follow_activity(
        self,
        *,
        container: str | Sequence[str] | None = None,
        state: EntryState | Sequence[EntryState] | None = None,
        kind: EntryKind | Sequence[EntryKind] | None = None,
        method: str | Sequence[str] | None = None,
        action: str | Sequence[str] | None = None,
        host: str | None = None,
        since: str | datetime | None = None,
        after: int | None = None,
    ) -> Generator[ActivityEvent, None, None]:
        """As `activity`, and then each entry as it comes. `close` frees its connection.

        It ends with the host or the token. To go on from there, or after an error, give the last
        `sequence` as `after`.
        """
        filters = given(
            state=state, kind=kind, method=method, action=action, host=host, since=since
        )
        filters |= given(container=container, after=after)
        return self._transport.follow(read_activity, "/v1/activity", **filters)

    def audit_lines(
        self, *, after: int | None = None, page_size: int | None = None
    ) -> Iterator[str]:
        """The audit log, `after` a sequence. Lines are text, as their hashes are of their bytes.

        Sequences have holes where lines were evicted.
        """
        return self._pages(str, "/v1/audit", after, page_size)

    def audit_head(self) -> AuditLink:
        """The newest line. Kept elsewhere, it shows later whether the log was cut or rewritten."""
        head: AuditLink = self._call(dict[str, Any], "GET", "/v1/audit", query={"limit": 1})["head"]
        return head

    def _decide(self, id: str, decision: str, digest: str | None) -> Approval:
        body = given(decision=decision, digest=digest)
        return self._call(Approval, "POST", f"/v1/approvals/{segment(id)}", body)
