"""outbound as users run it: `serve` with its defaults, and the stock injectSecret."""

import functools
import re
import shutil
import socket
import ssl
from pathlib import Path

from rig.failure import Failure
from rig.host import Container, Host, Sidecar
from rig.process import output_of

from peers import wire
from peers.load import Proxy, Work
from peers.setting import API, API_PORTS, BULK, BULK_PORTS, PROXY_CORE, SECRET

HOSTS = "*.bench.test"
INJECT = {"handler": "injectSecret", "params": {"secret": "TOKEN", "prefix": "Bearer "}}
POLICY = {"allowedHosts": [HOSTS], "outboundByHost": {HOSTS: INJECT}}
CONFIG = f"""
[upstream]
caFiles = ["cert.pem"]

[upstream.connectTo]
"{API}:80" = "127.0.0.1:{API_PORTS["http"]}"
"{API}:443" = "127.0.0.1:{API_PORTS["https"]}"
"{BULK}:80" = "127.0.0.1:{BULK_PORTS["http"]}"
"{BULK}:443" = "127.0.0.1:{BULK_PORTS["https"]}"

[secrets.TOKEN]
fromEnv = "TOKEN"
hosts = ["{HOSTS}"]
allowPlaintext = true
"""


def _start_first() -> Host:
    return Host("first", "", proxy_port=3127)


@functools.cache
def _used_state() -> Path:
    with _start_first() as host:
        return host.state


@functools.cache
def leaf_curve() -> str:
    """The curve of the key that a host signs its handshakes with, such as P-256."""
    with _start_first() as host:
        box = host.register("probe")
        with socket.create_connection(("127.0.0.1", host.proxy_port), 60) as connection:
            credential = f"proxy-authorization: {box.proxy_authorization}"
            connection.sendall(wire.request(f"{API}:443", API, credential, method="CONNECT"))
            wire.read_success(connection)
            tls = ssl.create_default_context(cadata=box.ca_pem)
            with tls.wrap_socket(connection, server_hostname=API) as secure:
                Path("leaf.der").write_bytes(secure.getpeercert(binary_form=True) or b"")
        host.call("DELETE", "containers/probe")
    text = output_of(["openssl", "x509", "-inform", "DER", "-in", "leaf.der", "-noout", "-text"])
    if found := re.search(r"NIST CURVE: (\S+)", text):
        return found[1]
    raise Failure(f"nginx cannot be given a key like that of:\n{text}")


def start_host(name: str, proxy_port: int, more_config: str = "") -> Host:
    """It finds the stock handlers compiled, so that the compiler's memory is in no figure."""
    shutil.rmtree(f"{name}.state", ignore_errors=True)
    shutil.copytree(_used_state(), f"{name}.state", ignore=shutil.ignore_patterns("*.sock"))
    return Host(name, CONFIG + more_config, PROXY_CORE, {"TOKEN": SECRET}, proxy_port)


def captured(host: Host, sidecar: Sidecar, title: str = "`outbound`, captured") -> Proxy:
    return Proxy(title, host, lambda _: [*sidecar.enter, "h2load"], is_ours=True)


def explicit(host: Host, container: Container) -> Proxy:
    """h2load knows nothing of proxies, and a relay would change how its requests arrive."""
    Path("proxychains.conf").write_text(
        "strict_chain\nproxy_dns\n[ProxyList]\n"
        f"http 127.0.0.1 {container.proxy_port} {container.id} {container.password}\n"
    )

    def way(work: Work) -> list[str]:
        if work.scheme == "https":
            # This has `connect` send the CONNECT, and has no part in what follows.
            return ["proxychains4", "-q", "-f", "proxychains.conf", "h2load"]
        return [
            "h2load",
            f"--connect-to=127.0.0.1:{container.proxy_port}",
            f"--header=proxy-authorization: {container.proxy_authorization}",
            # The method brings the whole URL, and the rest of h2load's own line becomes a header.
            f"--header=:method: GET {work.url} HTTP/1.1\r\nx-rest:",
        ]

    return Proxy("`outbound`, explicit", host, way, is_ours=True)
