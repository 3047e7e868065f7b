"""Starts the origins. Both refuse a request without the secret, so a success shows that it came."""

import socket
import sys
from contextlib import ExitStack

from rig.failure import Failure
from rig.nginx import TLS, start_nginx
from rig.process import Process
from rig.workspace import make_certificate

from peers import wire
from peers.setting import (
    API,
    API_HTTP2_PORT,
    API_PORTS,
    AUTHORIZATION,
    BULK,
    BULK_PORTS,
    LOAD_CORE,
    REPLY_BYTES,
)


def start_origins(stack: ExitStack) -> None:
    make_certificate(API, BULK)
    server = f"""
        {TLS} ssl_prefer_server_ciphers on;
        server {{
          listen {API_PORTS["http"]}; listen {API_PORTS["https"]} ssl;
          listen {API_HTTP2_PORT} ssl http2;
          if ($http_authorization != '{AUTHORIZATION}') {{ return 403; }}
          return 200 '{"x" * REPLY_BYTES}';
        }}"""
    stack.enter_context(start_nginx("origin", server, API_PORTS["http"], LOAD_CORE))
    bulk = Process("bulk-origin", [sys.executable, "-m", "peers.bulk_origin"], LOAD_CORE)
    stack.enter_context(bulk).await_port(BULK_PORTS["https"])
    for host, ports in ((API, API_PORTS), (BULK, BULK_PORTS)):
        with socket.create_connection(("127.0.0.1", ports["http"]), 10) as connection:
            connection.sendall(wire.request("/", host, "authorization: Bearer another"))
            if wire.read_head(connection).words[1] != "403":
                raise Failure(f"{host} did not refuse a wrong secret")
