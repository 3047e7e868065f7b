"""The proxies that are compared. Each sets the header and verifies the origin's certificate."""

import os
from contextlib import ExitStack
from pathlib import Path

from outbound_harness import CHECKOUT, Process, Server, make_certificate, output_of

from rig.load import Client, Proxy, Work
from rig.origins import API, API_PORTS, AUTHORIZATION, BULK, BULK_PORTS
from rig.setup import SECRET, SERVER_CORE, Options, Sidecar, shell, start_nginx, start_server

WORKERD = "1.20261211.1"
# The last release for Python 3.11, which Debian 12 has.
MITMPROXY = "11.0.2"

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


def install_workerd() -> None:
    prefix = CHECKOUT / f"target/workerd-{WORKERD}"
    package = prefix / "node_modules/workerd"
    if not package.exists():
        flags = "--no-save --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel=error"
        shell("scripts/need node")
        shell(f"npm install --prefix target/{prefix.name} {flags} workerd@{WORKERD}")
    # The CPU time must be read from the program itself, not from the package's wrapper script.
    program = output_of(["node", "--print", "require(process.argv[1]).default", str(package)])
    os.environ["BENCH_WORKERD"] = program.strip()


def install_peers(_: Options) -> None:
    install_workerd()
    shell(f"venv target/mitmproxy mitmproxy=={MITMPROXY}")


def start_outbound(name: str, more_config: str = "") -> Server:
    return start_server(name, CONFIG + more_config)


def captured(stack: ExitStack, server: Server, policy: object = POLICY, id: str = "box") -> Proxy:
    sidecar = stack.enter_context(Sidecar(server, server.register(id, policy)))
    return Proxy("`outbound`, captured", server, lambda _: [*sidecar.enter, "h2load"])


def explicit(server: Server) -> Proxy:
    """h2load has no proxy support, and a relay would change how its requests arrive."""
    container = server.register("explicit", POLICY)
    Path("proxychains.conf").write_text(
        "strict_chain\nproxy_dns\n[ProxyList]\n"
        f"http 127.0.0.1 {container.proxy_port} {container.id} {container.password}\n"
    )

    def client(work: Work) -> list[str]:
        if work.scheme == "https":
            # proxychains sends the CONNECT from `connect`, and is not involved after that.
            return ["proxychains4", "-q", "-f", "proxychains.conf", "h2load"]
        return [
            "h2load",
            f"--connect-to=127.0.0.1:{container.proxy_port}",
            f"--header=proxy-authorization: {container.proxy_authorization}",
            # This puts the absolute URL in the request line, whose old end becomes a header.
            f"--header=:method: GET {work.url} HTTP/1.1\r\nx-rest:",
        ]

    return Proxy("`outbound`, explicit", server, client)


def to_ports(plain: int, tls: int, http2: int) -> Client:
    def client(work: Work) -> list[str]:
        port = plain if work.scheme == "http" else http2 if work.http2 else tls
        return ["h2load", f"--connect-to=127.0.0.1:{port}"]

    return client


def nginx(stack: ExitStack) -> Proxy:
    # The key is ECDSA P-256, as outbound's are.
    make_certificate(API, BULK, prefix="nginx-")
    # These are the fastest settings for a large body. Small replies are faster with the defaults.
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
    process = stack.enter_context(start_nginx("nginx", http, 9000, SERVER_CORE))
    return Proxy("nginx", process, to_ports(9000, 9001, 9002))


def workerd(stack: ExitStack) -> Proxy:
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
    process = stack.enter_context(
        Process("workerd", command, SERVER_CORE, {**os.environ, "TOKEN": SECRET})
    )
    process.await_port(9010)
    return Proxy("workerd", process, to_ports(9010, 9011, 9011))


def mitmproxy(stack: ExitStack) -> Proxy:
    Path("addon.py").write_text(
        f"def request(flow):\n    flow.request.headers['authorization'] = '{AUTHORIZATION}'\n"
    )
    command = [f"{CHECKOUT}/target/mitmproxy/bin/mitmdump", "--quiet", "--scripts=addon.py"]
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
    process = stack.enter_context(Process("mitmproxy", command, SERVER_CORE))
    process.await_port(9021)
    return Proxy("mitmproxy", process, to_ports(9020, 9021, 9021))
