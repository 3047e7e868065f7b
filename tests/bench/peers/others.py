"""The peers, each as a reverse proxy that sets the header and verifies the origin."""

import os
from pathlib import Path

from rig.nginx import start_nginx
from rig.process import Process
from rig.workspace import make_certificate

from peers.load import Proxy, Way, Work
from peers.ours import leaf_curve
from peers.setting import API, API_PORTS, AUTHORIZATION, BULK, BULK_PORTS, PROXY_CORE, SECRET


def to_ports(plain: int, tls: int, http2: int) -> Way:
    def way(work: Work) -> list[str]:
        port = plain if work.scheme == "http" else http2 if work.http2 else tls
        return ["h2load", f"--connect-to=127.0.0.1:{port}"]

    return way


def nginx() -> Proxy:
    make_certificate(API, BULK, curve=leaf_curve(), prefix="nginx-")
    # The fastest for a large body without files. Small replies are faster with the defaults.
    streaming = """
        proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;
        proxy_request_buffering off; client_body_buffer_size 256k; client_max_body_size 0;"""
    servers = "".join(
        f"""
        upstream {scheme}-{host} {{
          server 127.0.0.1:{ports[scheme]}; keepalive 64; keepalive_requests 100000000;
        }}
        server {{
          {listen} server_name {host}; proxy_ssl_name {host}; access_log access.log; {tuning}
          location / {{ proxy_pass {scheme}://{scheme}-{host}; }}
        }}"""
        for host, ports, tuning in ((API, API_PORTS, ""), (BULK, BULK_PORTS, streaming))
        for scheme, listen in (
            ("http", "listen 9000;"),
            ("https", "listen 9001 ssl; listen 9002 ssl http2;"),
        )
    )
    http = f"""
        ssl_certificate nginx-cert.pem; ssl_certificate_key nginx-key.pem; ssl_protocols TLSv1.3;
        proxy_http_version 1.1; proxy_set_header Connection ''; proxy_set_header Host $host;
        proxy_set_header Authorization '{AUTHORIZATION}';
        proxy_ssl_protocols TLSv1.3; proxy_ssl_server_name on;
        proxy_ssl_verify on; proxy_ssl_trusted_certificate cert.pem;
        {servers}"""
    return Proxy("nginx", start_nginx("nginx", http, 9000, PROXY_CORE), to_ports(9000, 9001, 9002))


def workerd() -> Proxy:
    Path("worker.js").write_text("""
        export default {
          fetch(request, env) {
            const headers = new Headers(request.headers);
            headers.set("authorization", `Bearer ${env.TOKEN}`);
            return fetch(request, { headers });
          },
        };
    """)
    worker = """
        modules = [(name = "worker.js", esModule = embed "worker.js")],
        compatibilityDate = "2026-12-01",
        bindings = [(name = "TOKEN", fromEnvironment = "TOKEN")]"""
    Path("workerd.capnp").write_text(f"""
        using Workerd = import "/workerd/workerd.capnp";
        const config :Workerd.Config = (
          services = [
            (name = "plain", worker = ({worker}, globalOutbound = "plain-origin")),
            (name = "tls", worker = ({worker}, globalOutbound = "tls-origin")),
            (name = "plain-origin",
             external = (address = "127.0.0.1:{API_PORTS["http"]}", http = ())),
            (name = "tls-origin", external = (address = "127.0.0.1:{API_PORTS["https"]}", https = (
              certificateHost = "{API}", tlsOptions = (trustedCertificates = [embed "cert.pem"])))),
          ],
          sockets = [
            (name = "plain", address = "127.0.0.1:9010", service = "plain", http = ()),
            (name = "tls", address = "127.0.0.1:9011", service = "tls", https = (tlsOptions = (
              keypair = (privateKey = embed "key.pem", certificateChain = embed "cert.pem")))),
          ],
        );
    """)
    command = [os.environ["BENCH_WORKERD"], "serve", "workerd.capnp"]
    process = Process("workerd", command, PROXY_CORE, {"TOKEN": SECRET})
    process.await_port(9010)
    return Proxy("workerd", process, to_ports(9010, 9011, 9011), has_http2=False)


def mitmproxy() -> Proxy:
    Path("addon.py").write_text(
        f"def request(flow):\n    flow.request.headers['authorization'] = '{AUTHORIZATION}'\n"
    )
    command = [os.environ["BENCH_MITMDUMP"], "--quiet", "--scripts=addon.py"]
    for scheme, port in (("http", 9020), ("https", 9021)):
        command.append(f"--mode=reverse:{scheme}://127.0.0.1:{API_PORTS[scheme]}@127.0.0.1:{port}")
    for setting in (
        "confdir=mitmproxy",
        "keep_host_header=true",
        "ssl_verify_upstream_trusted_ca=cert.pem",
        # Otherwise it offers the client only the protocol that the origin has chosen.
        "connection_strategy=lazy",
    ):
        command += ["--set", setting]
    process = Process("mitmproxy", command, PROXY_CORE)
    process.await_port(9021)
    return Proxy("mitmproxy", process, to_ports(9020, 9021, 9021))
