"""Programs that a benchmark starts, and what they use."""

import ctypes
import os
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from rig.failure import Failure, soon

_Self = TypeVar("_Self", bound="Process")
_LIBC = ctypes.CDLL(None)


def pinned(core: int | None, command: Sequence[str]) -> list[str]:
    """The command with all its threads on one core, or with None on any."""
    cores = f"0-{(os.cpu_count() or 1) - 1}" if core is None else str(core)
    return ["taskset", "--cpu-list", cores, *command]


def output_of(command: Sequence[str], seconds: float = 120) -> str:
    """Runs a command that must succeed."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise Failure(f"{' '.join(command)} took over {seconds:g} s") from None
    if done.returncode != 0:
        raise Failure(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Process:
    """A server, which ends with its `with`. All that it prints is in NAME.log."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        core: int | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.log = Path(f"{name}.log").resolve()
        with self.log.open("wb") as log:
            self.child = subprocess.Popen(
                pinned(core, command),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
            )
        self.pid = self.child.pid

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.child.terminate()
        try:
            self.child.wait(10)
        except subprocess.TimeoutExpired:
            self.child.kill()
            self.child.wait()

    def check_running(self) -> None:
        if self.child.poll() is not None:
            said = self.log.read_text(errors="replace")[-2000:]
            raise Failure(f"{self.name} ended with status {self.child.returncode}:\n{said}")

    def await_port(self, port: int) -> None:
        def listens() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self._await(listens)

    def await_output(self, text: str) -> None:
        self._await(lambda: text in self.log.read_text(errors="replace"))

    def _await(self, is_ready: Callable[[], bool]) -> None:
        """A process that never gets ready is stopped, as no `with` may have it yet."""

        def runs_and_is_ready() -> bool:
            self.check_running()
            return is_ready()

        try:
            soon(f"{self.name} to start", runs_and_is_ready, seconds=120)
        except BaseException:
            self.stop()
            raise

    def cpu_seconds(self) -> float:
        """User and system time of all its threads, ended ones too, to the nanosecond."""
        self.check_running()
        clock = ctypes.c_int()
        if error := _LIBC.clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise Failure(f"{self.name} has no CPU clock: {os.strerror(error)}")
        return time.clock_gettime(clock.value)

    def settled_cpu_seconds(self, quiet: float = 0.15) -> float:
        """The same, once it has used under 2 % of a core for `quiet` seconds."""
        before = self.cpu_seconds()
        for _ in range(int(30 / quiet)):
            time.sleep(quiet)
            now = self.cpu_seconds()
            if now - before < quiet / 50:
                return now
            before = now
        raise Failure(f"{self.name} is still busy 30 s after its load")

    def memory_kib(self, field: str = "VmRSS") -> int:
        """A field of /proc/PID/status, such as VmRSS, RssAnon or VmHWM."""
        self.check_running()
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"\n{field}:")[2].split()[0])

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))
