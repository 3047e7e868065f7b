"""outbound as users run it: `serve` with its defaults, and the stock injectSecret."""

import functools
import shutil
from pathlib import Path

from rig.host import Container, Host, Sidecar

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


@functools.cache
def _used_state() -> Path:
    with Host("first", "", proxy_port=3127) as host:
        return host.state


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
