"""The same small job on the bare engine and through outbound, in turns."""

import argparse
import itertools
import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from peers.load import interleaved
from rig.failure import Failure, run_main
from rig.host import Host
from rig.process import output_of
from rig.report import print_table, spread, verdict
from rig.workspace import CHECKOUT, OUTBOUND, workspace

TARGET_MS = 200
ENGINES = CHECKOUT / "tests/engines"
SUM = "awk -F, '{ sum += $2 } END { print sum }' /input/report.csv"
LINES = 1000
IDS = itertools.count()


def start_engine(stack: ExitStack, engine: str) -> str:
    """Puts its client on the PATH, and returns the ID of an image. It ends with its input."""
    command = [str(ENGINES / "start"), engine, engine]
    daemon = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    stack.enter_context(daemon)
    if not daemon.stdout or daemon.stdout.readline() != b"ready\n":
        raise Failure(f"{engine} did not start")
    os.environ["PATH"] = f"{Path(engine).resolve()}/bin:{os.environ['PATH']}"
    return output_of([engine, "import", "--change=ENV PATH=/bin", "image.tar"]).split()[-1]


def measure(engine: str, image: str, host: Host, rounds: int) -> list[list[str]]:
    def bare(network: str) -> list[str]:
        mount = f"--volume={Path('inputs').resolve()}:/input:ro"
        return [engine, "run", "--rm", f"--network={network}", mount, image, "sh", "-c", SUM]

    def job(state: str, network: object = "deny") -> list[str]:
        manifest = {
            "request_id": f"job-{next(IDS)}",
            "image_digest": image,
            "command": ["sh", "-c", f"{SUM} >/output/sum.json"],
            "inputs": [{"source": "report.csv", "mount": "/input/report.csv"}],
            "output": "/output/sum.json",
            "output_schema": {"type": "integer"},
            "network": network,
        }
        Path("job.json").write_text(json.dumps(manifest))
        flags = ["--state-dir", state, "--engine", engine, "--inputs", "inputs"]
        return [OUTBOUND, "job", "run", "job.json", *flags]

    ways: dict[str, Callable[[], list[str]]] = {
        "none": lambda: bare("none"),
        "bridge": lambda: bare("bridge"),
        "On a running host": lambda: job(str(host.state)),
        "With no host": lambda: job("alone.state"),
        "With a policy": lambda: job(str(host.state), {"allowedHosts": ["a.test"]}),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for name in interleaved(rounds + 1, list(ways)):
        command, start = ways[name](), time.perf_counter()
        if output_of(command).strip() != str(LINES):
            raise Failure(f"{' '.join(command)} gave another sum")
        times[name].append((time.perf_counter() - start) * 1000)

    rows = []
    for name in list(ways)[2:]:
        # The first round warms up.
        own, base = times[name][1:], times["bridge" if name == "With a policy" else "none"][1:]
        added = [mine - theirs for mine, theirs in zip(own, base, strict=True)]
        target = f"{spread(added, 0)}, {verdict(median(added) < TARGET_MS)}"
        rows.append([engine.title(), name, spread(base, 0), spread(own, 0), target])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-jobs")
    parser.add_argument("--rounds", type=int, default=15, metavar="N")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("give --rounds from 1 up")
    with workspace(), ExitStack() as stack:
        output_of([str(ENGINES / "root-file-system"), "busybox", "image"])
        output_of(["tar", "-C", "image", "-cf", "image.tar", "."])
        Path("inputs").mkdir()
        Path("inputs/report.csv").write_text("name,1\n" * LINES)
        images = {engine: start_engine(stack, engine) for engine in ("docker", "podman")}
        host = stack.enter_context(Host("host", ""))
        rows = [row for each in images.items() for row in measure(*each, host, rounds)]
    head = ["Engine", "Job", "Bare, ms", "Job, ms", f"Added, under {TARGET_MS} ms"]
    print_table(f"The whole command, over {rounds} rounds:", head, rows)


run_main("bench-jobs", main)
