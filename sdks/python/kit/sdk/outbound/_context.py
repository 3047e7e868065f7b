"""Who a handler is called for."""

from wit_world.imports import invocation, policy, secrets

from ._host import Handle, call
from ._values import text


class Context:
    """The container and the request that a handler is called for."""

    def __init__(self, resource: invocation.Context) -> None:
        self._handle = Handle(resource, "context")

    @property
    def container_id(self) -> str:
        """The ID of the container that sent the request. The workload cannot forge it."""
        return self._handle.get().container_id()

    @property
    def request_id(self) -> str:
        """The ID that the host's denials and log lines give this request."""
        return self._handle.get().request_id()

    @property
    def observing(self) -> bool:
        """Whether this is a guard whose denials are only recorded."""
        return self._handle.get().observing()

    def reveal(self, secret: str) -> bytes:
        """The value of a secret in the `reveal` grant. To send a secret, inject it instead."""
        return call(secrets.reveal, text(secret))

    def set_outbound_handler(self, name: str) -> None:
        """Makes the binding of the `switchTo` grant that names this handler the catch-all."""
        call(policy.set_outbound_handler, text(name))
