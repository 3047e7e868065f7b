"""A module of this package, run in a captured container. It speaks in lines of JSON."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rig.failure import Failure
from rig.host import Host
from rig.workspace import CHECKOUT, OUTBOUND


class Workload:
    """The end of its standard input asks it to stop. `prefix` goes before `outbound run`."""

    def __init__(
        self, host: Host, container: str, command: Sequence[str], prefix: Sequence[str] = ()
    ) -> None:
        self.container = container
        self.log = Path(f"{container}.workload.log")
        run = [OUTBOUND, "run", "--quiet", "--state-dir", str(host.state), "--id", container]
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

    def tell(self, message: object) -> None:
        print(json.dumps(message), file=self.input, flush=True)

    def ask_to_stop(self) -> None:
        with suppress(BrokenPipeError):
            self.input.close()

    def messages(self) -> Iterator[Any]:
        return (json.loads(line) for line in self.output if line.endswith("\n"))

    def hear(self) -> Any:
        for message in self.messages():
            return message
        raise self.failure()

    def failure(self) -> Failure:
        said = self.log.read_text(errors="replace")[-2000:]
        return Failure(f"the workload of {self.container} ended early:\n{said}")
