"""One large body, down and up."""

from collections.abc import Iterator
from functools import partial

from rig.report import print_table, spread

from peers.load import Work, cpu_micros, interleaved, send
from peers.options import Options
from peers.proxies import Proxies
from peers.setting import BULK
from peers.targets import ratio

MIB = 1 << 20


def works(size: int) -> Iterator[Work]:
    upload = f"upload-{size}"
    with open(upload, "wb") as file:
        file.truncate(size)
    for scheme, title in (("http", "plain"), ("https", "TLS")):
        yield Work(f"Download, {title}", scheme, host=BULK, path=f"/bytes/{size}", reply_bytes=size)
        yield Work(f"Upload, {title}", scheme, host=BULK, reply_bytes=0, flags=[f"--data={upload}"])


def run(options: Options, proxies: Proxies) -> None:
    size = options.sized(1024) * MIB
    compared = proxies.among("nginx", "captured")
    rows = []
    for warm_up, work in zip(works(16 * MIB), works(size), strict=True):
        for proxy in compared:
            cpu_micros(proxy.process, partial(send, proxy.way, warm_up, 1, 1))
        nanos: dict[bool, list[float]] = {False: [], True: []}
        for proxy in interleaved(min(options.rounds, 3), compared):
            micros, _ = cpu_micros(proxy.process, partial(send, proxy.way, work, 1, 1))
            nanos[proxy.is_ours].append(micros * 1000 / size)
        figures = [spread(nanos[proxy.is_ours], 3) for proxy in compared]
        rows.append([work.title, *figures, ratio(nanos[True], nanos[False], 1)])
    print_table(
        f"CPU for each byte of a body of {size // MIB:,} MiB, in ns:",
        ["Body", *(proxy.title for proxy in compared), "Ratio, at most 1"],
        rows,
    )
