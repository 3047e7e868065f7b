"""Starts `outbound serve` and other programs, for the tests and benchmarks written in Python.

with workspace(), Server("server", config) as server:
    container = server.register("box", {"allowedHosts": ["a.test"]})
"""

import base64
import http.client
import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

CHECKOUT = Path(__file__).resolve().parents[2]
ENGINES = CHECKOUT / "tests/engines"
OUTBOUND = os.path.abspath(os.environ.get("OUTBOUND_BIN") or CHECKOUT / "target/release/outbound")
# Compiling the stock handlers takes seconds in a debug build, so servers share the result.
COMPILED = CHECKOUT / "target/tmp/compiled"

_Self = TypeVar("_Self", bound="Process")


class Failure(Exception):
    """The run cannot go on. `run_main` prints the message without a traceback."""


def run_main(main: Callable[[], None]) -> None:
    """Turns SIGTERM into an exception, so that `main` still stops the processes it started."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        main()
    except Failure as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def wait_for(what: str, condition: Callable[[], bool], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"timed out waiting for {what}")
        time.sleep(0.01)


def output_of(command: Sequence[str], seconds: float = 120, cwd: Path | None = None) -> str:
    """Runs a command that must succeed, and returns its standard output."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds, cwd=cwd)
    except subprocess.TimeoutExpired:
        raise Failure(f"{' '.join(command)} took over {seconds:g} s") from None
    if done.returncode != 0:
        raise Failure(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def pinned(cores: str | None, command: Sequence[str]) -> list[str]:
    return ["taskset", "--cpu-list", cores, *command] if cores else list(command)


@contextmanager
def workspace() -> Iterator[Path]:
    """Prepares a new network namespace, and changes to a scratch directory in TMPDIR."""
    # A new namespace may have tunnel devices too, but it never has a route.
    if output_of(["ip", "route", "show", "table", "all"]):
        raise Failure("this needs a new network namespace; run it by scripts/test or scripts/bench")
    output_of(["ip", "link", "set", "lo", "up"])
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in ("OUTBOUND_HOST", "OUTBOUND_STATE_DIR"):
            del os.environ[name]
    parent = os.environ.get("TMPDIR", "/var/tmp")
    with tempfile.TemporaryDirectory(dir=parent, prefix="outbound-") as scratch:
        os.chdir(scratch)
        for kind in ("CACHE", "DATA", "STATE"):
            os.environ[f"XDG_{kind}_HOME"] = os.path.abspath(f"xdg-{kind.lower()}")
        try:
            yield Path.cwd()
        finally:
            os.chdir(CHECKOUT)


def make_certificate(*names: str, prefix: str = "", cwd: Path | None = None) -> None:
    """Writes PREFIXkey.pem and a self-signed PREFIXcert.pem for these names and 127.0.0.1."""
    alternatives = ",".join([*(f"DNS:{name}" for name in names), "IP:127.0.0.1"])
    command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1
        -subj /CN={names[0]} -addext subjectAltName={alternatives}
        -addext basicConstraints=CA:FALSE -keyout {prefix}key.pem -out {prefix}cert.pem"""
    output_of(command.split(), cwd=cwd)


@contextmanager
def start_engine(engine: str, home: Path, probe: str | None = None) -> Iterator[str]:
    """Runs a private Docker or Podman, with its client in HOME/bin. Yields a busybox image's ID."""
    command = [str(ENGINES / "start"), engine, str(home)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as daemon:
        if not daemon.stdout or daemon.stdout.readline() != b"ready\n":
            raise Failure(f"{engine} did not start")
        script = f"""
            "$0"/root-file-system busybox image {probe or ""}
            tar -C image -c . | bin/{engine} import --change 'ENV PATH=/bin' -"""
        yield output_of(["sh", "-ec", script, str(ENGINES)], cwd=home).split()[-1]


class Process:
    """A program that is stopped at the end of its `with`. Its output goes to CWD/NAME.log."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        cores: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path = Path(),
    ) -> None:
        self.name = name
        self.log = (cwd / f"{name}.log").resolve()
        with self.log.open("wb") as log:
            self.child = subprocess.Popen(
                pinned(cores, command),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                cwd=cwd,
            )
        self.pid = self.child.pid

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.terminate()
        try:
            self.child.wait(10)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def check_running(self) -> None:
        if (status := self.child.poll()) is not None:
            raise Failure(f"{self.name} exited with status {status}:\n{self.output()[-2000:]}")

    def await_port(self, port: int) -> None:
        """Waits without connecting, so that the program sees no stray connection."""
        listening = f":{port:04X} 00000000:0000 0A"
        self._await(lambda: listening in Path("/proc/self/net/tcp").read_text())

    def await_output(self, text: str) -> None:
        self._await(lambda: text in self.output())

    def _await(self, is_ready: Callable[[], bool]) -> None:
        try:
            wait_for(f"{self.name} to start", lambda: is_ready() or self.child.poll() is not None)
            self.check_running()
        except BaseException:
            # The caller may not have entered a `with` yet.
            self.kill()
            raise


@dataclass(frozen=True)
class Container:
    id: str
    ca_pem: str
    proxy_port: int
    password: str

    @property
    def proxy_authorization(self) -> str:
        return "Basic " + base64.b64encode(f"{self.id}:{self.password}".encode()).decode()


class Server(Process):
    """`outbound serve`, with `config` as its TOML and its state in CWD/NAME.state.

    The API is at `url` and on the control socket, and the explicit proxy is at `proxy_port`.
    With `share_compiled` off, the server starts from a private copy of the compiled handlers.
    """

    def __init__(
        self,
        name: str,
        config: str = "",
        cores: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path = Path(),
        flags: Sequence[str] = (),
        share_compiled: bool = True,
    ) -> None:
        self.state = (cwd / f"{name}.state").resolve()
        for directory in (COMPILED, self.state):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (compiled := self.state / "compiled").exists():
            (os.symlink if share_compiled else shutil.copytree)(COMPILED, compiled)
        (cwd / f"{name}.toml").write_text(config)
        command = [OUTBOUND, "serve", "--config", f"{name}.toml", "--state-dir", str(self.state)]
        command += ["--listen=127.0.0.1:0", "--proxy-listen=127.0.0.1:0", "--drain-seconds=1"]
        super().__init__(name, [*command, *flags], cores, env, cwd)
        self.await_output("outbound: ready\n")
        self.url: str = re.findall(r"outbound: API on (\S+)", self.output())[0]
        self.proxy_port = int(re.findall(r"outbound: proxy on \S+:(\d+)", self.output())[0])

    def connect(self) -> socket.socket:
        """Connects to the control socket."""
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(600)
        connection.connect(str(self.state / "control.sock"))
        return connection

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Calls /v1/PATH, which must succeed. The body is sent as JSON unless it is bytes."""
        sent = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection("outbound")
        with self.connect() as connection.sock:
            connection.request(method, f"/v1/{path}", sent)
            with connection.getresponse() as reply:
                text = reply.read().decode()
        if reply.status >= 300:
            raise Failure(f"{method} /v1/{path} got {reply.status}: {text}")
        return json.loads(text or "null")

    def register(self, id: str, policy: object = None, secrets: object = None) -> Container:
        body = {"policy": policy, "secrets": secrets}
        reply = self.call("PUT", f"containers/{id}", {k: v for k, v in body.items() if v})
        password = unquote(urlsplit(reply["proxyUrl"]).password or "")
        return Container(id, reply["caPem"], self.proxy_port, password)
