"""Runs each size on a host of its own, and prints the tables."""

import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.host import Host
from rig.nginx import start_nginx
from rig.report import print_table, spread, verdict

from steady.growth import wire
from steady.growth.excess import Excess, excesses
from steady.growth.sizes import SIZES, Size, warm_up

FACTOR = 10
MOST_RATIO = 12
# The allocator takes memory in pieces of this order, so a smaller gain says nothing.
LEAST_MIB = 2
QUICK_MS = 100
_CONFIG = f"""
[upstream]
connectTo = {{ "{wire.ORIGIN}:80" = "127.0.0.1:8000" }}

[secrets.TOKEN]
fromEnv = "TOKEN"
hosts = ["{wire.ORIGIN}"]
allowPlaintext = true
"""
_ORIGIN = """server {
    listen 8000;
    client_max_body_size 0;
    large_client_header_buffers 8 128k;
    if ($request_method = PUT) { rewrite ^ /upload last; }
    location / { return 200; }
    # Unlike `return`, this reads the whole body before it answers.
    location = /upload {
        proxy_pass http://127.0.0.1:8000/;
        proxy_method GET;
        proxy_pass_request_body off;
        proxy_set_header content-length "";
    }
}"""


@contextmanager
def _fresh_host() -> Iterator[Host]:
    """Of earlier hosts it has only the compiled stock handlers."""
    stock = Path("stock")
    if stock.exists():
        shutil.copytree(stock, "growth.state/compiled")
    with Host("growth", _CONFIG, core=0, env={"TOKEN": "a-token-for-the-origin"}) as host:
        warm_up(host)
        if not stock.exists():
            shutil.copytree(host.state / "compiled", stock)
        yield host
    shutil.rmtree(host.state)


def _once(size: Size, amount: int) -> tuple[float, float]:
    """Milliseconds, and the MiB by which the host's peak rose above what it had."""
    with _fresh_host() as host:
        work = size.prepare(host, amount)
        Path(f"/proc/{host.pid}/clear_refs").write_text("5")
        before, began = host.memory_kib(), time.perf_counter()
        work()
        took = time.perf_counter() - began
        return took * 1000, max(host.memory_kib("VmHWM") - before, 0) / 1024


def _growth_row(size: Size, rounds: int) -> list[str]:
    pairs = [(_once(size, size.usual), _once(size, FACTOR * size.usual)) for _ in range(rounds)]
    row, is_met = [size.title, f"{size.usual:,}"], True
    for figure, least in enumerate((0, LEAST_MIB)):
        usual, large = ([pair[side][figure] for pair in pairs] for side in (0, 1))
        ratio = statistics.median(large) / max(statistics.median(usual), least)
        row += [spread(usual), spread(large), f"{ratio:.1f}"]
        is_met &= ratio <= MOST_RATIO
    return [*row, verdict(is_met)]


def _refusal_row(host: Host, excess: Excess, rounds: int) -> list[str]:
    times, sent, outcomes = [], [], set()
    for _ in range(rounds):
        host.settled_cpu_seconds(0.05)
        with excess.connect(host) as connection:
            began = time.perf_counter()
            sent.append(wire.offer(connection, excess.pieces) / 2**20)
            outcomes.add(wire.read_outcome(connection))
            times.append((time.perf_counter() - began) * 1000)
    is_refused = all(outcome[:3] in ("400", "413", "431") for outcome in outcomes)
    is_met = is_refused and statistics.median(times) <= QUICK_MS
    return [excess.title, ", ".join(sorted(outcomes)), spread(times), spread(sent), verdict(is_met)]


def measure_growth(rounds: int) -> None:
    figures = [f"{side}, {unit}" for unit in ("ms", "MiB") for side in ("Usual", "Tenfold")]
    with start_nginx("origin", _ORIGIN, 8000, core=1):
        print_table(
            f"Time, and the rise of the host's peak memory, in {rounds} rounds. The target is a"
            f" ratio of {MOST_RATIO} at most; a usual rise counts as at least {LEAST_MIB} MiB.",
            ["What grows", "Usual", *figures[:2], "Ratio", *figures[2:], "Ratio", "Target"],
            [_growth_row(size, rounds) for size in SIZES],
        )
        with _fresh_host() as host:
            print_table(
                f"From the first byte to the refusal. The target is {QUICK_MS} ms.",
                ["Past a limit", "Answer", "ms", "MiB sent by then", "Target"],
                [_refusal_row(host, excess, rounds) for excess in excesses(host)],
            )
