"""What happens to the host during the run. Each function is a thread's, until `stop`."""

import itertools
import random
from threading import Event

from steady.soak.orchestrator import Handler, Orchestrator

REQUIRED = (
    "handler swapped",
    "handler uploaded",
    "secret rotated",
    *(f"container {verb}" for verb in ("created", "attached", "detached", "killed", "deleted")),
    "ID used again",
)
PAUSE = 0.14
_TURNS: tuple[Handler, ...] = ("injectSecret", "marker", "marker", "noHttp", "marker")


def stay(orchestrator: Orchestrator, stop: Event, id: str) -> None:
    """One container for the whole run, whose policy changes about twice a second."""
    life = orchestrator.create(id)
    with orchestrator.attached(life, PAUSE):
        for handler in itertools.cycle(_TURNS):
            if stop.wait(random.uniform(0.1, 0.9)):
                return
            orchestrator.swap(life, handler)
            if handler == "injectSecret":
                orchestrator.rotate(life)


def upload(orchestrator: Orchestrator, stop: Event) -> None:
    while not stop.wait(5):
        orchestrator.upload()


def churn(orchestrator: Orchestrator, stop: Event, id: str) -> None:
    """Containers of one ID, each attached twice. The old load still runs as the next is made."""
    life = orchestrator.create(id)
    while not stop.is_set():
        with orchestrator.attached(life, PAUSE):
            stop.wait(1.5)
        with orchestrator.attached(life, PAUSE, kill=True):
            orchestrator.swap(life, "injectSecret")
            stop.wait(2)
            orchestrator.delete(life)
            life = orchestrator.create(id)
            stop.wait(0.5)
