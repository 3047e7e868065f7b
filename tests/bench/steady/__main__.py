"""The command line of scripts/bench-steady."""

import argparse
import os

from rig.failure import Failure, run_main
from rig.workspace import workspace

from steady.crowd import measure_crowd
from steady.growth.measure import measure_growth
from steady.neighbour.lockdown import measure_lockdown
from steady.neighbour.measure import measure_neighbour

PARTS = ("neighbour", "lockdown", "growth", "crowd")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-steady")
    parser.add_argument("--seconds", type=float, default=2.5, help="of a sample of latency; 2.5")
    parser.add_argument("--rounds", type=int, default=3, help="of each measurement; 3")
    parser.add_argument("--lockdowns", type=int, default=200, help="beside each neighbour; 200")
    parser.add_argument("--containers", type=int, default=10_000, help="of the crowd; 10000")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{' or '.join(PARTS)}; all")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    if not set(parts) <= set(PARTS):
        parser.error(f"a PART is {' or '.join(PARTS)}")
    if not 0.1 <= arguments.seconds <= 600 or arguments.rounds < 1:
        parser.error("give --seconds from 0.1 to 600, and --rounds from 1 up")
    if min(arguments.lockdowns, arguments.containers) < 1:
        parser.error("give --lockdowns and --containers from 1 up")
    if not {0, 1} <= os.sched_getaffinity(0):
        raise Failure("this needs cores 0 and 1")

    os.sched_setaffinity(0, {1})
    with workspace():
        if "neighbour" in parts:
            measure_neighbour(arguments.seconds, arguments.rounds)
        if "lockdown" in parts:
            measure_lockdown(arguments.lockdowns)
        if "growth" in parts:
            measure_growth(arguments.rounds)
        if "crowd" in parts:
            measure_crowd(arguments.containers)


run_main("bench-steady", main)
