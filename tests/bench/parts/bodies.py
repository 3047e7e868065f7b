"""The CPU time and the memory that one large body costs."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from outbound_harness import output_of
from rig import proxies
from rig.load import Work, send
from rig.origins import API, BULK, start_origins
from rig.report import median, print_table, ratio
from rig.setup import (
    TLS,
    Options,
    Sidecar,
    cpu_micros,
    interleaved,
    start_nginx,
    start_server,
    time_and_memory,
)

MIB = 1 << 20


def sparse_file(size: int) -> str:
    name = f"body-{size}"
    Path(name).touch()
    os.truncate(name, size)
    return name


def works(size: int) -> list[Work]:
    upload = [f"--data={sparse_file(size)}"]
    return [
        work
        for scheme, title in (("http", "plain"), ("https", "TLS"))
        for work in (
            Work(f"Download, {title}", scheme, host=BULK, path=f"/bytes/{size}", reply_bytes=size),
            Work(f"Upload, {title}", scheme, host=BULK, reply_bytes=0, flags=upload),
        )
    ]


def measure_cpu(stack: ExitStack, size: int, rounds: int) -> None:
    server = stack.enter_context(proxies.start_outbound("outbound"))
    compared = [proxies.nginx(stack), proxies.captured(stack, server)]
    rows = []
    for warm_up, work in zip(works(size // 16), works(size), strict=True):
        for proxy in compared:
            cpu_micros(proxy.process, partial(send, proxy.client, warm_up, 1, 1))
        nanos: dict[str, list[float]] = {proxy.title: [] for proxy in compared}
        for proxy in interleaved(rounds, compared):
            micros, _ = cpu_micros(proxy.process, partial(send, proxy.client, work, 1, 1))
            nanos[proxy.title].append(micros * 1000 / size)
        nginx, ours = nanos.values()
        rows.append([work.title, median(nginx, 2), median(ours, 2), ratio(ours, nginx)])
    print_table("Large bodies", ["Body", "nginx, ns/byte", "`outbound`, ns/byte", "Ratio"], rows)


def added_mib(name: str, origin_port: int, flags: list[str]) -> float:
    """The rise of a new server's peak memory while curl makes one transfer."""
    config = proxies.CONFIG.replace("127.0.0.1:8443", f"127.0.0.1:{origin_port}")
    with start_server(name, config) as server:
        container = server.register("box", proxies.POLICY)
        Path("ca.pem").write_text(container.ca_pem)
        with Sidecar(server, container) as sidecar:
            curl = [*sidecar.enter, "curl", "-fsS", "--cacert", "ca.pem", "-o", "/dev/null"]
            output_of([*curl, f"https://{API}/"])
            return time_and_memory(server, partial(output_of, [*curl, *flags]))[1]


def measure_memory(stack: ExitStack, size: int) -> None:
    origin = f"""{TLS} server {{
        listen 8450 ssl; listen 8451 ssl http2; root .; client_max_body_size 0;
        location = / {{ return 200; }}
        location /sink {{ dav_methods PUT; }}
    }}"""
    stack.enter_context(start_nginx("files", origin, 8451))
    body = sparse_file(size)
    transfers = {
        # The client reads more slowly than the origin sends, which fills the server's buffers.
        "download": ["--limit-rate", "200M", f"https://{API}/{body}"],
        "upload": ["--upload-file", body, f"https://{API}/sink"],
    }
    rows = []
    for version, port in (("1.1", 8450), ("2", 8451)):
        rows.append([f"HTTP/{version}"])
        for kind, flags in transfers.items():
            rises = (
                added_mib(f"{kind}-{port}-{client}", port, [f"--http{client}", *flags])
                for client in ("1.1", "2")
            )
            rows[-1].append(f"{max(rises):.1f}")
    print_table("Large bodies: memory", ["Origin", "Download, MiB", "Upload, MiB"], rows)


def run(options: Options) -> None:
    size = options.sized(256) * MIB
    with ExitStack() as stack:
        start_origins(stack)
        measure_cpu(stack, size, options.rounds)
        measure_memory(stack, size)
