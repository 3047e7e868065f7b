"""Starts the servers that are measured, and reads their CPU time and memory."""

import ctypes
import functools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from outbound_harness import OUTBOUND, Container, Failure, Process, Server, output_of

SERVER_CORE, LOAD_CORE, BOTH_CORES = "0", "1", "0,1"
SECRET = "sk-bench-4f9Kq2ZxV7mB1nR8tY3wLc6HdJ0pGs5A"
TLS = "ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3;"

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Options:
    rounds: int
    seconds: float
    quick: bool

    @property
    def slow_rounds(self) -> int:
        """The rounds of a measurement that takes many seconds each time."""
        return max(self.rounds // 3, 1)

    def sized(self, count: int, least: int = 1) -> int:
        return max(count // 100, least) if self.quick else count


def shell(script: str) -> None:
    """Runs a script that may use the functions of tests/harness/harness.sh."""
    command = ["bash", "-c", f"source tests/harness/harness.sh; {script}"]
    if subprocess.run(command, stdout=sys.stderr).returncode:
        raise Failure(f"`{script}` failed")


def use_load_core() -> None:
    os.sched_setaffinity(0, {int(LOAD_CORE)})


@functools.cache
def _compile_stock_handlers() -> None:
    Server("compile", cores=BOTH_CORES).kill()


def start_server(
    name: str, config: str = "", cores: str = SERVER_CORE, env: Mapping[str, str] | None = None
) -> Server:
    """The stock handlers are compiled beforehand, so that no figure includes the compiler."""
    _compile_stock_handlers()
    env = {**os.environ, "TOKEN": SECRET, **(env or {})}
    return Server(name, config, cores, env, share_compiled=False)


class Sidecar(Process):
    """A new network namespace that is captured for a container. `enter` runs a command in it."""

    def __init__(self, server: Server, container: Container) -> None:
        command = ["unshare", "--net", OUTBOUND, "sidecar", "--id", container.id]
        command += ["--state-dir", str(server.state)]
        super().__init__(f"{server.name}-{container.id}-sidecar", command, LOAD_CORE)
        self.await_output("ready")
        self.namespace = f"/proc/{self.pid}/ns/net"
        self.enter = ["nsenter", f"--net={self.namespace}"]


def start_nginx(name: str, http: str, port: int, core: str = LOAD_CORE) -> Process:
    """Starts one process with `http` as its `http` block, and waits until it listens on `port`."""
    Path(f"{name}.conf").write_text(f"""
        daemon off; master_process off; pid {name}.pid; error_log stderr;
        events {{ worker_connections 12000; }}
        http {{
          access_log off; keepalive_requests 100000000; keepalive_timeout 1h;
          client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
          uwsgi_temp_path .; scgi_temp_path .;
          {http}
        }}
    """)
    nginx = Process(name, ["nginx", "-p", os.getcwd(), "-e", "stderr", "-c", f"{name}.conf"], core)
    nginx.await_port(port)
    return nginx


def build_handler(source: Path) -> bytes:
    built = Path(f"{source.stem}.wasm")
    output_of([OUTBOUND, "handler", "build", str(source), "--out", str(built)])
    return built.read_bytes()


def milliseconds(action: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - began) * 1000


def interleaved(rounds: int, items: Sequence[_Item]) -> Iterator[_Item]:
    """Yields every item once in each round, with a different item first in each round."""
    for number in range(rounds):
        for index in range(len(items)):
            yield items[(number + index) % len(items)]


def cpu_seconds(process: Process) -> float:
    """The user and system time of all its threads, including those that have exited."""
    process.check_running()
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise Failure(f"{process.name} has no CPU clock: {os.strerror(error)}")
    return time.clock_gettime(clock.value)


def settled_cpu_seconds(process: Process, interval: float = 0.15) -> float:
    """`cpu_seconds`, once the process has used under 2 % of a core for `interval` seconds."""
    before = cpu_seconds(process)
    for _ in range(int(30 / interval)):
        time.sleep(interval)
        now = cpu_seconds(process)
        if now - before < interval / 50:
            return now
        before = now
    raise Failure(f"{process.name} is still busy 30 s after its load ended")


def cpu_micros(process: Process, action: Callable[[], _Item]) -> tuple[float, _Item]:
    """The CPU time that `action` costs an idle process, including work that the process defers."""
    before = cpu_seconds(process)
    result = action()
    return (settled_cpu_seconds(process) - before) * 1e6, result


def memory_mib(process: Process, field: str = "VmRSS") -> float:
    """A field of /proc/PID/status, such as VmRSS, RssAnon or VmHWM."""
    process.check_running()
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition(f"\n{field}:")[2].split()[0]) / 1024


def time_and_memory(process: Process, action: Callable[[], object]) -> tuple[float, float]:
    """The milliseconds that `action` takes, and the MiB that it adds to the process's peak RSS."""
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    before = memory_mib(process)
    return milliseconds(action), max(memory_mib(process, "VmHWM") - before, 0)


def descriptors(process: Process) -> int:
    return len(os.listdir(f"/proc/{process.pid}/fd"))
