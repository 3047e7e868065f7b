"""The context that is passed to `handle`."""

from wit_world.imports import invocation, policy, secrets

from ._runtime import Handle, call
from ._values import text


class Context:
    """Information about the current request and the container that sent it."""

    def __init__(self, resource: invocation.Context) -> None:
        self._handle = Handle(resource, "context")

    @property
    def container_id(self) -> str:
        """The ID of the container that sent the request. The workload cannot forge it."""
        return self._handle.get().container_id()

    @property
    def request_id(self) -> str:
        """The ID of this request, as it appears in denials and in the log."""
        return self._handle.get().request_id()

    @property
    def observing(self) -> bool:
        """Whether this runs as a guard in observe mode, where denials are only recorded."""
        return self._handle.get().observing()

    def reveal(self, secret: str) -> bytes:
        """Returns a secret listed in the `reveal` grant. To send a secret, inject it instead."""
        return call(secrets.reveal, text(secret))

    def set_outbound_handler(self, name: str) -> None:
        """Switches the container's catch-all handler to one listed in the `switchTo` grant."""
        call(policy.set_outbound_handler, text(name))
