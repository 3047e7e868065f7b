"""Runs the build tools and reports progress."""

import os
import subprocess
import sys
from pathlib import Path


class BuildError(Exception):
    """A failure that is reported to the user without a traceback."""


def announce(step: str) -> None:
    print(step, file=sys.stderr, flush=True)


def run(*command: str | Path, cwd: Path | None = None, **variables: str) -> str | None:
    """Runs a tool. Returns its output if it failed, and None if it succeeded."""
    # These variables would mix the user's Python environment into the toolchain's.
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
