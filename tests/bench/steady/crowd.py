"""Many containers with four stock guards each, all making requests through the explicit proxy."""

import ssl
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection

from rig.failure import Failure
from rig.host import Container, Host
from rig.nginx import TLS, start_nginx
from rig.report import listed, print_table, verdict
from rig.workspace import make_certificate

from steady.client import get

TARGET_MIB = 2048
AT_ONCE = 64
ROUNDS = 2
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
    """On a new connection, which verifies the certificate against the container's own CA."""
    context = ssl.create_default_context(cadata=box.ca_pem)
    with closing(
        HTTPSConnection("127.0.0.1", box.proxy_port, timeout=60, context=context)
    ) as connection:
        connection.set_tunnel(_HOST, 443, {"proxy-authorization": box.proxy_authorization})
        return get(connection)


def measure_crowd(count: int) -> None:
    make_certificate(_HOST)
    origin = f"{TLS} server {{ listen 8443 ssl backlog=8192; return 200 {'x' * 1024}; }}"
    with (
        start_nginx("crowd-origin", origin, 8443, core=1, connections=count + 1024),
        Host("crowd", _CONFIG) as host,
        ThreadPoolExecutor(AT_ONCE) as pool,
    ):
        boxes = list(pool.map(lambda number: host.register(f"box-{number}", _POLICY), range(count)))
        registered = host.memory_kib() / 1024
        began = time.monotonic()
        got = Counter(pool.map(_request, boxes * ROUNDS))
        seconds = time.monotonic() - began
        peak = host.memory_kib("VmHWM") / 1024
        served = got.pop("200", 0)
        if not served:
            raise Failure(f"no request passed: {listed(got)}")
    print_table(
        f"{count:,} containers with four guards each. The target is no error, and a peak RSS under"
        f" {TARGET_MIB:,} MiB.",
        ["Served", "Seconds", "Errors", "RSS before any request, MiB", "Peak RSS, MiB", "Target"],
        [
            [
                f"{served:,}",
                f"{seconds:.0f}",
                listed(got),
                f"{registered:,.0f}",
                f"{peak:,.0f}",
                verdict(not got and peak < TARGET_MIB),
            ]
        ],
    )
