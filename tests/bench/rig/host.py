"""`outbound serve`, its control API and its containers."""

import base64
import http.client
import json
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from rig.failure import Failure
from rig.process import Process
from rig.workspace import OUTBOUND


@dataclass(frozen=True)
class Container:
    id: str
    ca_pem: str
    proxy_port: int
    password: str

    @property
    def proxy_authorization(self) -> str:
        """The value of the header for the explicit proxy."""
        return "Basic " + base64.b64encode(f"{self.id}:{self.password}".encode()).decode()


class Host(Process):
    """A host with `config` as its TOML, its state in NAME.state, and the explicit proxy."""

    def __init__(
        self,
        name: str,
        config: str,
        core: int | None = None,
        env: Mapping[str, str] | None = None,
        proxy_port: int = 3128,
    ) -> None:
        self.state = Path(f"{name}.state").resolve()
        self.proxy_port = proxy_port
        Path(f"{name}.toml").write_text(config)
        command = [OUTBOUND, "serve", "--config", f"{name}.toml", "--state-dir", str(self.state)]
        command += ["--proxy-listen", f"127.0.0.1:{proxy_port}", "--drain-seconds", "1"]
        super().__init__(name, command, core, env)
        self.await_output("outbound: ready")

    def exchange(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """The status and the JSON of a call below /v1/. A body is JSON, unless it is bytes."""
        sent = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection("outbound")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(120)
            connection.sock.connect(str(self.state / "control.sock"))
            connection.request(method, f"/v1/{path}", sent)
            with connection.getresponse() as reply:
                return reply.status, json.loads(reply.read() or "null")

    def call(self, method: str, path: str, body: object = None) -> Any:
        """The JSON of a call that must succeed."""
        status, reply = self.exchange(method, path, body)
        if status >= 300:
            raise Failure(f"{method} /v1/{path} got {status}: {reply}")
        return reply

    def register(self, id: str, policy: object = None, secrets: object = None) -> Container:
        body = {"policy": policy, "secrets": secrets}
        given = {key: value for key, value in body.items() if value is not None}
        reply = self.call("PUT", f"containers/{id}", given)
        password = unquote(urlsplit(reply["proxyUrl"]).password or "")
        return Container(id, reply["caPem"], self.proxy_port, password)


class Sidecar(Process):
    """A new network namespace, captured for a registered container."""

    def __init__(self, host: Host, container: Container, core: int | None = None) -> None:
        command = ["unshare", "--net", OUTBOUND, "sidecar", "--id", container.id]
        command += ["--state-dir", str(host.state)]
        super().__init__(f"{host.name}-{container.id}-sidecar", command, core)
        self.await_output("ready")
        self.namespace = f"/proc/{self.pid}/ns/net"
        self.enter = ["nsenter", f"--net={self.namespace}"]
        """Put before a command, this runs it in the namespace."""
