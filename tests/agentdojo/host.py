"""Runs `outbound serve`, and calls its API."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

# The network namespace is this run's own, so the port is free.
PROXY = "127.0.0.1:3128"
GUARD_FILE = os.environ.get("OUTBOUND_GUARD")
GUARD = "candidate" if GUARD_FILE else "taint"


class Api(HTTPConnection):
    def __init__(self, state: Path) -> None:
        super().__init__("outbound")
        self.state = state

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(120)
        self.sock.connect(str(self.state / "control.sock"))

    def call(self, method: str, path: str, body: object = None) -> Any:
        self.request(method, f"/v1/{path}", None if body is None else json.dumps(body).encode())
        response = self.getresponse()
        text = response.read().decode()
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {text}")
        return json.loads(text or "null")


@contextmanager
def serve(hosts: Iterable[str], origin_port: int) -> Iterator[Path]:
    """Yields the state directory of a host that takes each of `hosts` to the local origin."""
    lines = ["[upstream.connectTo]", *(f'"{host}" = "127.0.0.1:{origin_port}"' for host in hosts)]
    if GUARD_FILE:
        lines += [f"[handlers.{GUARD}]", f"file = {json.dumps(GUARD_FILE, ensure_ascii=False)}"]
    with TemporaryDirectory() as directory:
        config, state, log = (Path(directory, name) for name in ("outbound.toml", "state", "log"))
        config.write_text("\n".join(lines))
        command = [os.environ["OUTBOUND_BIN"], "serve", "--proxy-listen", PROXY]
        command += ["--config", str(config), "--state-dir", str(state)]
        with log.open("w") as output:
            host = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            while "outbound: ready" not in log.read_text():
                if host.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield state
        finally:
            host.kill()
            host.wait()
