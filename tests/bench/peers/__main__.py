"""Runs the parts that were asked for."""

import os
from contextlib import ExitStack

from rig.failure import Failure, run_main
from rig.workspace import workspace

from peers import body, handshakes, idle, requests, scale
from peers.options import parse_options
from peers.origins import start_origins
from peers.proxies import Proxies
from peers.setting import LOAD_CORE, PROXY_CORE


def main() -> None:
    options = parse_options()
    if not {PROXY_CORE, LOAD_CORE} <= os.sched_getaffinity(0):
        raise Failure(f"this needs the cores {PROXY_CORE} and {LOAD_CORE}")
    os.sched_setaffinity(0, {LOAD_CORE})
    with workspace(), ExitStack() as stack:
        start_origins(stack)
        proxies = Proxies(stack, options.proxies)
        for part in options.parts:
            match part:
                case "handshakes":
                    handshakes.run(options, proxies)
                case "body":
                    body.run(options, proxies)
                case "rules":
                    scale.run_rules(options)
                case "containers":
                    scale.run_containers(options)
                case "attached":
                    idle.run_attached(options)
                case "streams":
                    idle.run_streams(options)
                case _:
                    requests.run(options, proxies, requests.WORKS[part])


run_main("bench-peers", main)
