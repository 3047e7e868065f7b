"""How a benchmark fails."""

import signal
import sys
import time
from collections.abc import Callable


class Failure(Exception):
    """The run is void. The message is for whoever started it."""


def soon(what: str, is_so: Callable[[], bool], seconds: float = 60) -> None:
    """Waits until `is_so`."""
    deadline = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(0.01)


def run_main(name: str, main: Callable[[], None]) -> None:
    """Runs `main`, so that a failure is one message, and SIGTERM too ends what it has started."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        main()
    except Failure as failure:
        sys.exit(f"{name}: {failure}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
