"""Makes each change through the control API, and enters it in the ledger."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Literal

from rig.failure import Failure
from rig.host import Host

from steady.guest import build
from steady.soak import load
from steady.soak.judge import Judge
from steady.soak.ledger import Life, Policy
from steady.soak.protocol import ORIGIN, REFUSING, Result, new_secret
from steady.workload import Workload

Handler = Literal["marker", "injectSecret", "noHttp"]
_HOSTS = [ORIGIN, REFUSING]
_UNNUMBERED = b"code-0000000000"


def _binding(policy: Policy) -> object:
    params = {"secret": "TOKEN", "header": "x-auth-token", "prefix": f"{policy.marker} "}
    return {"handler": policy.handler, "params": {} if policy.handler == "noHttp" else params}


def _secret(value: str) -> object:
    return {"value": value, "hosts": _HOSTS, "allowPlaintext": True}


class Orchestrator:
    def __init__(self, host: Host, judge: Judge, seconds: float) -> None:
        self.host, self.judge, self.seconds = host, judge, seconds
        self._numbers = itertools.count(1)
        self._wasm = build(Path(__file__).with_name("marker.c"))
        if self._wasm.count(_UNNUMBERED) != 1:
            raise Failure("the built handler has no one place for its number")

    def upload(self) -> None:
        code = f"code-{next(self._numbers):010}"
        with self.judge.ledger.code.changing_to(code):
            self.host.call("PUT", "handlers/marker", self._wasm.replace(_UNNUMBERED, code.encode()))
        self.judge.note("handler uploaded")

    def _policy(self, life: Life, handler: Handler) -> Policy:
        return Policy(handler, f"{life.name}.{next(self._numbers)}")

    def create(self, id: str) -> Life:
        lives = self.judge.ledger.lives
        if any(life.id == id for life in list(lives.values())):
            self.judge.note("ID used again")
        life = Life(id, f"{id}.{next(self._numbers)}")
        lives[life.name] = life
        policy, value = self._policy(life, "marker"), new_secret()
        with life.policy.changing_to(policy), life.secret.changing_to(value):
            configured = {"allowedHosts": _HOSTS, "outbound": _binding(policy)}
            self.host.register(id, configured, {"TOKEN": _secret(value)})
        self.judge.note("container created")
        return life

    def swap(self, life: Life, handler: Handler) -> None:
        policy = self._policy(life, handler)
        with life.policy.changing_to(policy):
            self.host.call("PUT", f"containers/{life.id}/outbound-handler", _binding(policy))
        self.judge.note("handler swapped")

    def rotate(self, life: Life) -> None:
        value = new_secret()
        with life.secret.changing_to(value):
            self.host.call("PUT", f"containers/{life.id}/secrets/TOKEN", _secret(value))
        self.judge.note("secret rotated")

    def delete(self, life: Life) -> None:
        with life.policy.changing_to(Policy("deleted", "no request has this")):
            self.host.call("DELETE", f"containers/{life.id}")
        self.judge.note("container deleted")

    @contextmanager
    def attached(self, life: Life, pause: float, kill: bool = False) -> Iterator[None]:
        """Runs the load. At the end it finishes its requests, or is killed in the midst of them."""
        is_running = threading.Event()
        command = [load.__name__, life.name, str(self.seconds + 120), str(pause)]
        with Workload(self.host, life.id, command) as workload:

            def listen() -> None:
                for message in workload.messages():
                    is_running.set()
                    self.judge.answered(life, Result(**message))

            listener = threading.Thread(target=listen)
            listener.start()
            try:
                if not is_running.wait(30):
                    raise workload.failure()
                self.judge.note("container attached")
                yield
                if workload.child.poll() is not None:
                    raise workload.failure()
                if not kill:
                    workload.ask_to_stop()
                    if workload.child.wait(2 * load.PATIENCE) != 0:
                        raise workload.failure()
                self.judge.note("container killed" if kill else "container detached")
            except TimeoutExpired:
                raise Failure(f"the workload of {life.id} does not end") from None
            finally:
                workload.child.kill()
                listener.join()
