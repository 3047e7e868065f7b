"""A real host, an origin on loopback that every name leads to, and curl as the workload."""

import json
import os
import re
import shutil
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from outbound_client import Outbound, OutboundError

TARGET = Path(__file__).resolve().parents[3] / "target"
ENGINES = TARGET.parent / "tests/engines"
BINARY = os.environ.get("OUTBOUND_BIN", TARGET / "debug/outbound")
AUDIT_WASM = TARGET / "wasm/wasm32-unknown-unknown/guest/audit.wasm"

MAKE_CERTIFICATE = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes
    -subj /CN=test -addext subjectAltName=DNS:a.test,DNS:b.test,DNS:c.test,IP:127.0.0.1
    -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem"""


def lacked_by_engine():
    if os.geteuid() != 0:
        return "root"
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    programs = ["dockerd", "docker", "busybox", "ip", "iptables"]
    return next((name for name in programs if not shutil.which(name, path=path)), None)


class Rig:
    """Runs until the `ExitStack` is closed. With `engine` it has its own Docker, and an `image`."""

    def __init__(self, stack, *, tls=False, engine=False):
        self.dir = Path(stack.enter_context(TemporaryDirectory(prefix="outbound-")))
        self.state_dir = self.dir / "state"
        self.seen = []  # The headers of each request that reached the origin.
        if engine:
            self._start_engine(stack)
        self._start_origin(stack)
        self._start_host(stack, tls)
        self.outbound = Outbound(state_dir=self.state_dir)

    def _start_engine(self, stack):
        command = [ENGINES / "start", "docker", self.dir / "engine"]
        engine = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        # Which closes its input, and waits for its end.
        stack.callback(engine.communicate)
        assert engine.stdout.readline() == b"ready\n"
        # No job here runs the probe, so any file spares building it.
        script = """
            "$0"/root-file-system busybox image /bin/busybox
            tar -C image -c . | engine/bin/docker import --change 'ENV PATH=/bin' -"""
        command = ["sh", "-ec", script, ENGINES]
        self.image = subprocess.check_output(command, cwd=self.dir, text=True).strip()

    def _start_origin(self, stack):
        subprocess.run(MAKE_CERTIFICATE.split(), cwd=self.dir, check=True, capture_output=True)
        self.cert = (self.dir / "cert.pem").read_text()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.dir / "cert.pem", self.dir / "key.pem")
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Origin))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.seen = self.seen
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(server.shutdown)
        self.origin_address = f"127.0.0.1:{server.server_port}"

    def _start_host(self, stack, tls):
        (self.dir / "outbound.toml").write_text(f"""[upstream]
            caFiles = ["cert.pem"]
            connectTo = {{ "*" = "{self.origin_address}" }}""")
        flags = "--config outbound.toml --proxy-listen 127.0.0.1:0 --listen 127.0.0.1:0"
        if tls:
            flags += " --tls-cert cert.pem --tls-key key.pem"
        # A debug build takes seconds to compile the stock handlers, so the hosts share the result.
        compiled = TARGET / "tmp/compiled"
        for path in [compiled, self.state_dir]:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.state_dir / "compiled").symlink_to(compiled)
        command = [BINARY, "serve", "--state-dir", self.state_dir, *flags.split()]
        log = self.dir / "log"
        # The host finds the rig's engine or none, and never the machine's.
        env = {"HOME": self.dir, "PATH": self.dir / "engine/bin"}
        with log.open("w") as stderr:
            self.host = subprocess.Popen(command, cwd=self.dir, env=env, stderr=stderr)
        stack.callback(self.stop_host)

        deadline = time.monotonic() + 60
        while "outbound: ready\n" not in log.read_text():
            assert self.host.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)
        self.url = re.search(r"outbound: API on (\S+)", log.read_text())[1]

    def stop_host(self):
        self.host.kill()
        self.host.wait()

    def launch(self, **spec):
        """Registers a container, and returns it with the workload inside it."""
        box = self.outbound.container("box")
        info = box.put(**spec)
        ca_file = self.dir / "box.pem"
        ca_file.write_text(info["caPem"])
        return box, Workload(self.seen, ["--proxy", info["proxyUrl"], "--cacert", ca_file])


class _Origin(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.headers)
        self.send_response(200)
        self.send_header("content-length", "6")
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(b"origin")

    do_POST = do_GET


class Workload:
    def __init__(self, seen, flags):
        self.seen = seen
        self.command = ["curl", "-q", "-sS", "--max-time", "30", "--noproxy", "", *flags]

    def curl(self, host, *flags):
        """Returns the status, the body, and what reached the origin."""
        before = len(self.seen)
        command = [*self.command, *flags, "-w", "%{http_code}", f"https://{host}/"]
        output = subprocess.check_output(command, text=True)
        return int(output[-3:]), output[:-3], self.seen[before:]

    def passes(self, host, *flags):
        """Returns the headers that the origin saw."""
        status, body, arrived = self.curl(host, *flags)
        assert (status, body, len(arrived)) == (200, "origin", 1)
        return arrived[0]

    def is_refused(self, host, code, *flags):
        _, body, arrived = self.curl(host, *flags)
        assert arrived == []
        assert json.loads(body)["error"]["code"] == code


@contextmanager
def fails(status, code, match=None):
    with pytest.raises(OutboundError, match=match) as caught:
        yield caught
    assert (caught.value.status, caught.value.code) == (status, code), caught.value.message


@contextmanager
def client_of(handler, **options):
    """A client of a stand-in for the host."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield Outbound(f"http://127.0.0.1:{server.server_port}", **options)
        finally:
            server.shutdown()
