"""The changes made during the run. Each function runs in its own thread until `stop` is set."""

import itertools
import random
from threading import Event

from soak.orchestrator import Handler, Orchestrator

REQUIRED = (
    "handler swapped",
    "handler uploaded",
    "secret rotated",
    *(f"container {verb}" for verb in ("created", "attached", "detached", "killed", "deleted")),
    "ID used again",
)
PAUSE = 0.14
_HANDLERS: tuple[Handler, ...] = ("injectSecret", "marker", "marker", "noHttp", "marker")


def swap_policies(orchestrator: Orchestrator, stop: Event, id: str) -> None:
    """Keeps one container for the entire run, and changes its policy about twice a second."""
    registration = orchestrator.create(id)
    with orchestrator.attached(registration, PAUSE):
        for handler in itertools.cycle(_HANDLERS):
            if stop.wait(random.uniform(0.1, 0.9)):
                return
            orchestrator.swap(registration, handler)
            if handler == "injectSecret":
                orchestrator.rotate(registration)


def upload(orchestrator: Orchestrator, stop: Event) -> None:
    while not stop.wait(5):
        orchestrator.upload()


def churn(orchestrator: Orchestrator, stop: Event, id: str) -> None:
    """Recreates a container with the same ID, while the old workload is still running."""
    registration = orchestrator.create(id)
    while not stop.is_set():
        with orchestrator.attached(registration, PAUSE):
            stop.wait(1.5)
        with orchestrator.attached(registration, PAUSE, kill=True):
            orchestrator.swap(registration, "injectSecret")
            stop.wait(2)
            orchestrator.delete(registration)
            registration = orchestrator.create(id)
            stop.wait(0.5)
