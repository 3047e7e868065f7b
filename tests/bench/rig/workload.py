"""Runs a Python module in a captured container, and exchanges lines of JSON with it."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from outbound_harness import CHECKOUT, OUTBOUND, Failure, Server


class Workload:
    """Closing its standard input asks it to stop. `prefix` goes before `outbound run`."""

    def __init__(
        self, server: Server, container: str, command: Sequence[str], prefix: Sequence[str] = ()
    ) -> None:
        self.container = container
        self.log = Path(f"{container}.workload.log")
        run = [OUTBOUND, "run", "--quiet", "--state-dir", str(server.state), "--id", container]
        run += ["--read", str(CHECKOUT)]
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                [*prefix, *run, "--", sys.executable, "-m", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        assert self.child.stdin
        assert self.child.stdout
        self.input, self.output = self.child.stdin, self.child.stdout

    def __enter__(self) -> "Workload":
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()
        self.ask_to_stop()
        self.output.close()

    def send(self, message: object) -> None:
        print(json.dumps(message), file=self.input, flush=True)

    def ask_to_stop(self) -> None:
        with suppress(BrokenPipeError):
            self.input.close()

    def messages(self) -> Iterator[Any]:
        return (json.loads(line) for line in self.output if line.endswith("\n"))

    def receive(self) -> Any:
        for message in self.messages():
            return message
        raise self.failure()

    def failure(self) -> Failure:
        output = self.log.read_text(errors="replace")[-2000:]
        return Failure(f"the workload of {self.container} exited early:\n{output}")
