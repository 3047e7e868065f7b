"""Starts the origins. Both refuse a request without the secret, so a 200 proves the injection."""

import socket
import sys
from contextlib import ExitStack

from outbound_harness import Failure, Process, make_certificate

from rig import wire
from rig.setup import LOAD_CORE, SECRET, TLS, start_nginx, use_load_core

AUTHORIZATION = f"Bearer {SECRET}"
REPLY_BYTES = 1024
# nginx gives small replies.
API = "api.bench.test"
API_PORTS = {"http": 8000, "https": 8443}
# Proxies reach the origins by HTTP/1.1, because nginx as a proxy cannot use HTTP/2 upstream.
API_HTTP2_PORT = 8445
# bulk_origin.py gives large bodies and event streams.
BULK = "bulk.bench.test"
BULK_PORTS = {"http": 8001, "https": 8444}
# Python makes thousands of handshakes, and OpenSSL's default may be the slow P-384.
FAST_CURVE = "prime256v1"


def start_origins(stack: ExitStack) -> None:
    """Also moves this process to the origins' core, away from the proxy."""
    use_load_core()
    make_certificate(API, BULK)
    server = f"""
        {TLS} ssl_prefer_server_ciphers on;
        server {{
          listen {API_PORTS["http"]}; listen {API_PORTS["https"]} ssl backlog=8192;
          listen {API_HTTP2_PORT} ssl http2;
          set $credential $http_authorization$http_x_auth_token;
          if ($credential !~ {SECRET}$) {{ return 403; }}
          return 200 '{"x" * REPLY_BYTES}';
        }}"""
    stack.enter_context(start_nginx("origin", server, API_PORTS["http"]))
    bulk = Process("bulk-origin", [sys.executable, "-m", "rig.bulk_origin"], LOAD_CORE)
    stack.enter_context(bulk).await_port(BULK_PORTS["https"])
    for host, ports in ((API, API_PORTS), (BULK, BULK_PORTS)):
        with socket.create_connection(("127.0.0.1", ports["http"]), 10) as connection:
            connection.sendall(wire.request("/", host, "authorization: Bearer another"))
            if wire.read_head(connection).words[1] != "403":
                raise Failure(f"{host} did not refuse a wrong secret")
