"""Makes each change through the control API, and records it in the log of changes."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Literal

from outbound_harness import Failure, Server
from rig.setup import build_handler
from rig.workload import Workload

from soak import load
from soak.checker import Checker
from soak.protocol import ORIGIN, REFUSING, Result, new_secret
from soak.timeline import Policy, Registration

Handler = Literal["marker", "injectSecret", "noHttp"]
_HOSTS = [ORIGIN, REFUSING]
_UNNUMBERED = b"code-0000000000"


def _binding(policy: Policy) -> object:
    params = {"secret": "TOKEN", "header": "x-auth-token", "prefix": f"{policy.marker} "}
    return {"handler": policy.handler, "params": {} if policy.handler == "noHttp" else params}


def _secret(value: str) -> object:
    return {"value": value, "hosts": _HOSTS, "allowPlaintext": True}


class Orchestrator:
    def __init__(self, server: Server, checker: Checker, seconds: float) -> None:
        self.server, self.checker, self.seconds = server, checker, seconds
        self._numbers = itertools.count(1)
        self._wasm = build_handler(Path(__file__).with_name("marker.c"))
        if self._wasm.count(_UNNUMBERED) != 1:
            raise Failure(
                "the built handler must contain the placeholder for its number exactly once"
            )

    def upload(self) -> None:
        code = f"code-{next(self._numbers):010}"
        with self.checker.changes.code.changing_to(code):
            self.server.call(
                "PUT", "handlers/marker", self._wasm.replace(_UNNUMBERED, code.encode())
            )
        self.checker.count("handler uploaded")

    def _policy(self, registration: Registration, handler: Handler) -> Policy:
        return Policy(handler, f"{registration.name}.{next(self._numbers)}")

    def create(self, id: str) -> Registration:
        registrations = self.checker.changes.registrations
        if any(registration.id == id for registration in list(registrations.values())):
            self.checker.count("ID used again")
        registration = Registration(id, f"{id}.{next(self._numbers)}")
        registrations[registration.name] = registration
        policy, value = self._policy(registration, "marker"), new_secret()
        with registration.policy.changing_to(policy), registration.secret.changing_to(value):
            configured = {"allowedHosts": _HOSTS, "outbound": _binding(policy)}
            self.server.register(id, configured, {"TOKEN": _secret(value)})
        self.checker.count("container created")
        return registration

    def swap(self, registration: Registration, handler: Handler) -> None:
        policy = self._policy(registration, handler)
        with registration.policy.changing_to(policy):
            self.server.call(
                "PUT", f"containers/{registration.id}/outbound-handler", _binding(policy)
            )
        self.checker.count("handler swapped")

    def rotate(self, registration: Registration) -> None:
        value = new_secret()
        with registration.secret.changing_to(value):
            self.server.call("PUT", f"containers/{registration.id}/secrets/TOKEN", _secret(value))
        self.checker.count("secret rotated")

    def delete(self, registration: Registration) -> None:
        with registration.policy.changing_to(Policy("deleted", "no request has this")):
            self.server.call("DELETE", f"containers/{registration.id}")
        self.checker.count("container deleted")

    @contextmanager
    def attached(
        self, registration: Registration, pause: float, kill: bool = False
    ) -> Iterator[None]:
        """Runs the load. At the end it finishes its requests, or is killed during them."""
        is_running = threading.Event()
        command = [load.__name__, registration.name, str(self.seconds + 120), str(pause)]
        with Workload(self.server, registration.id, command) as workload:

            def listen() -> None:
                for message in workload.messages():
                    is_running.set()
                    self.checker.answered(registration, Result(**message))

            listener = threading.Thread(target=listen)
            listener.start()
            try:
                if not is_running.wait(30):
                    raise workload.failure()
                self.checker.count("container attached")
                yield
                if workload.child.poll() is not None:
                    raise workload.failure()
                if not kill:
                    workload.ask_to_stop()
                    if workload.child.wait(2 * load.TIMEOUT) != 0:
                        raise workload.failure()
                self.checker.count("container killed" if kill else "container detached")
            except TimeoutExpired:
                raise Failure(f"the workload of {registration.id} does not end") from None
            finally:
                workload.child.kill()
                listener.join()
