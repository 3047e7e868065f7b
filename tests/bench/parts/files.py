"""The same commands, run directly and under `outbound run`."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from outbound_harness import CHECKOUT, OUTBOUND, Failure, output_of
from rig.report import median, print_table, ratio
from rig.setup import Options, interleaved, milliseconds

RUN = [OUTBOUND, "run", "--quiet"]
WATCH = """[[policy.guards]]
handler = "taint"
params.sources = { actions = ["fs:read"], paths = ["./data"] }
"""
GREP = ["grep", "-r", "--count", "needle", "data"]
COPY = ["sh", "-c", "cp -r data copy && rm -r copy"]
BUILD = ["cargo", "build", "--offline", "--quiet", "--package", "outbound-policy"]
HEAD = ["Command", "Without, ms", "With, ms", "Ratio"]


def compare(title: str, without: Sequence[str], within: Sequence[str], rounds: int) -> list[str]:
    """The first round only warms the caches."""
    times: list[list[float]] = [[], []]
    for side in interleaved(rounds + 1, (0, 1)):
        times[side].append(milliseconds(output_of, (without, within)[side]))
    return row(title, times[0][1:], times[1][1:])


def row(title: str, without: list[float], within: list[float]) -> list[str]:
    return [title, median(without), median(within), ratio(within, without)]


def enter_clone() -> None:
    output_of(["git", "clone", "--quiet", str(CHECKOUT), "project"])
    os.chdir("project")


def make_data(count: int) -> None:
    for number in range(count):
        file = Path(f"data/{number // 100}/{number}.txt")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("a needle among customers\n" * 40)
    Path("watch.toml").write_text(WATCH)
    output_of([*RUN, "--config", "watch.toml", "--record", "log", "--", *GREP])
    entries = [json.loads(line)["entry"] for line in Path("log").read_text().splitlines()]
    read = {entry["path"] for entry in entries if entry.get("action") == "fs:read"}
    if len(read) != count:
        raise Failure(f"the history has reads of only {len(read)} of the {count} files")


def run(options: Options) -> None:
    enter_clone()
    starts = [*RUN, "--danger-all-files", "--", "true"], [*RUN, "--", "true"]
    count = options.sized(20) * options.rounds
    rows = [compare("`true`", *starts, count)]
    Path(".env").write_text("TOKEN=made-up\n")
    rows.append(compare("`true`, with `.env`", *starts, count))
    Path(".env").unlink()
    make_data(options.sized(10_000))
    watched = [*RUN, "--config", "watch.toml", "--", *GREP]
    rows.append(compare("`grep -r`, watched", GREP, watched, options.rounds))
    rows.append(compare("`cp -r`, `rm -r`", COPY, [*RUN, "--", *COPY], options.rounds))
    print_table("Files", HEAD, rows)


def fetch(_: Options) -> None:
    output_of(["cargo", "fetch", "--locked", "--quiet"], seconds=900)


def run_build(options: Options) -> None:
    enter_clone()
    output_of(["cargo", "vendor", "--locked", "--offline", "--quiet"], seconds=900)
    with Path(".cargo/config.toml").open("a") as config:
        config.write('[source.crates-io]\nreplace-with = "vendored"\n')
        config.write('[source.vendored]\ndirectory = "vendor"\n')
    # A CARGO_TARGET_DIR outside the project would make every build but the first a no-op.
    os.environ.pop("CARGO_TARGET_DIR", None)
    times: dict[str, list[float]] = {"direct": [], "run": [], "hidden": []}
    for name in interleaved(options.slow_rounds, list(times)):
        if name == "hidden":
            Path(".env").write_text("TOKEN=made-up\n")
        command = BUILD if name == "direct" else [*RUN, "--", *BUILD]
        times[name].append(milliseconds(output_of, command, 900))
        Path(".env").unlink(missing_ok=True)
        shutil.rmtree("target")
    titles = {"run": "`cargo build`", "hidden": "`cargo build`, with `.env`"}
    rows = (row(title, times["direct"], times[name]) for name, title in titles.items())
    print_table("Files: a build", HEAD, rows)
