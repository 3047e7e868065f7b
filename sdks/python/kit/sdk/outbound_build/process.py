"""Running the tools, and telling the user how it goes."""

import os
import subprocess
import sys
from pathlib import Path


class BuildError(Exception):
    """A failure whose message says all that the user needs."""


def announce(step: str) -> None:
    print(step, file=sys.stderr, flush=True)


def run(*command: str | Path, cwd: Path | None = None, **variables: str) -> str | None:
    """Runs a tool. Returns what it printed if it failed."""
    # These would mix the user's own Python into the toolchain's.
    foreign = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV")
    inherited = {name: value for name, value in os.environ.items() if name not in foreign}
    finished = subprocess.run(
        command,
        cwd=cwd,
        env=inherited | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if finished.returncode == 0:
        return None
    return finished.stdout.strip() or f"{command[0]} ended with status {finished.returncode}"
