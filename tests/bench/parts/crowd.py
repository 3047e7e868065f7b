"""Many containers with four stock guards each, all making requests through the explicit proxy."""

import ssl
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection

from outbound_harness import Container, Failure, make_certificate
from rig.client import get
from rig.report import listed, print_table
from rig.setup import BOTH_CORES, TLS, Options, memory_mib, start_nginx, start_server

AT_ONCE = 64
_HOST = "crowd.test"
_CONFIG = f"""
[upstream]
caFiles = ["cert.pem"]
connectTo = {{ "{_HOST}:443" = "127.0.0.1:8443" }}
"""
_POLICY = {
    "allowedHosts": [_HOST],
    "guards": [
        {"handler": "readOnly"},
        {"handler": "taint", "params": {"sources": [{"hosts": ["crm.test"]}]}},
        {"handler": "rateLimit", "params": {"limit": 1000, "windowSeconds": 3600}},
        {"handler": "requireApproval"},
    ],
}


def _request(box: Container) -> str:
    """Uses a new connection, and verifies the certificate against the container's own CA."""
    context = ssl.create_default_context(cadata=box.ca_pem)
    with closing(
        HTTPSConnection("127.0.0.1", box.proxy_port, timeout=60, context=context)
    ) as connection:
        connection.set_tunnel(_HOST, 443, {"proxy-authorization": box.proxy_authorization})
        return get(connection)


def run(options: Options) -> None:
    count = options.sized(10_000)
    make_certificate(_HOST)
    origin = f"{TLS} server {{ listen 8443 ssl backlog=8192; return 200 {'x' * 1024}; }}"
    with (
        start_nginx("origin", origin, 8443),
        start_server("crowd", _CONFIG, BOTH_CORES) as server,
        ThreadPoolExecutor(AT_ONCE) as pool,
    ):
        boxes = list(pool.map(lambda n: server.register(f"box-{n}", _POLICY), range(count)))
        registered = memory_mib(server)
        outcomes = Counter(pool.map(_request, boxes))
        peak = memory_mib(server, "VmHWM")
    if not outcomes.pop("200", 0):
        raise Failure(f"no request succeeded: {listed(outcomes)}")
    head = ["Containers", "Errors", "RSS before requests, MiB", "Peak RSS, MiB"]
    row = [f"{count:,}", listed(outcomes), f"{registered:,.0f}", f"{peak:,.0f}"]
    print_table("Memory: many containers", head, [row])
