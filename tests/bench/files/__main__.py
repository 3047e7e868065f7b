"""The same work directly and under `outbound run`, in turns."""

import argparse
import json
import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from peers.load import interleaved
from rig.failure import Failure, run_main
from rig.process import output_of
from rig.report import print_table, spread, verdict
from rig.workspace import CHECKOUT, OUTBOUND, workspace

FILES = 10_000
RUN = [OUTBOUND, "run", "--quiet"]
WATCH = """[[policy.guards]]
handler = "taint"
params.sources = { actions = ["fs:read"], paths = ["./data"] }
"""
GREP = ["grep", "-r", "--count", "needle", "data"]
# A crate of this checkout, with its 60 or so dependencies.
BUILD = ["cargo", "build", "--offline", "--quiet", "--package", "outbound-policy"]
CHURN = ["sh", "-c", "cp -r data copy && rm -r copy"]


def timed(ways: Mapping[str, Sequence[str]], rounds: int, before: str) -> dict[str, list[float]]:
    """Milliseconds for each, without a first round that warms up."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for name in interleaved(rounds + 1, list(ways)):
        subprocess.run(before, shell=True, check=True)
        start = time.perf_counter()
        output_of(ways[name], seconds=900)
        times[name].append((time.perf_counter() - start) * 1000)
    return {name: all_times[1:] for name, all_times in times.items()}


def row(
    work: str, ways: Sequence[Sequence[str]], target: float | None, rounds: int, before: str = ":"
) -> list[str]:
    base, own = timed({"base": ways[0], "own": ways[1]}, rounds, before).values()
    ratios = [mine / theirs for mine, theirs in zip(own, base, strict=True)]
    judged = f"{target:g}, {verdict(median(ratios) <= target)}" if target else ""
    return [work, spread(base, 0), spread(own, 0), spread(ratios, 2), judged]


def make_project() -> None:
    """A git repository with this checkout's files and their dependencies."""
    output_of(["git", "clone", "--quiet", str(CHECKOUT), "project"])
    os.chdir("project")
    vendored = output_of(["cargo", "vendor", "--locked", "--quiet"], seconds=900)
    sources = (
        '[source.crates-io]\nreplace-with = "vendored"\n[source.vendored]\ndirectory = "vendor"\n'
    )
    with Path(".cargo/config.toml").open("a") as config:
        config.write(vendored or sources)


def make_data() -> None:
    for number in range(FILES):
        file = Path(f"data/{number // 100}/{number}.txt")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("a needle among customers\n" * 40)
    Path("watch.toml").write_text(WATCH)
    output_of([*RUN, "--config", "watch.toml", "--record", "log", "--", *GREP])
    entries = [json.loads(line)["entry"] for line in Path("log").read_text().splitlines()]
    read = {entry["path"] for entry in entries if entry.get("action") == "fs:read"}
    if len(read) != FILES:
        raise Failure(f"history has {len(read)} of the {FILES} files")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-files")
    parser.add_argument("--rounds", type=int, default=5, metavar="N")
    parser.add_argument("--baseline", type=os.path.abspath, help="a binary to compare starts with")
    options = parser.parse_args()
    rounds = options.rounds
    if rounds < 1:
        parser.error("give --rounds from 1 up")
    with workspace():
        make_project()
        start = [options.baseline, "run"] if options.baseline else [*RUN, "--danger-all-files"]
        starts = [[*start, "--", "true"], [*RUN, "--", "true"]]
        builds = [BUILD, [*RUN, "--", *BUILD]]
        rows = [
            row("`run -- true`", starts, 1.5, 20 * rounds),
            row("`cargo build`", builds, 1.05, rounds, "rm -rf target"),
        ]
        # With a hidden file in the project, every open is checked.
        Path(".env").write_text("TOKEN=made-up\n")
        rows += [
            row("`run -- true`, with a `.env`", starts, 1.5, 20 * rounds),
            row("`cargo build`, with a `.env`", builds, 1.05, rounds, "rm -rf target"),
        ]
        output_of(["rm", "-r", ".env", "target"])
        make_data()
        watched = [*RUN, "--config", "watch.toml", "--", *GREP]
        rows += [
            row("`grep -r`, watched", [GREP, watched], 12, 3 * rounds),
            row("`cp -r` and `rm -r`", [CHURN, [*RUN, "--", *CHURN]], None, rounds),
        ]
    head = ["Work", "Without, ms", "With, ms", "Ratio", "Target"]
    print_table("The whole command:", head, rows)


run_main("bench-files", main)
