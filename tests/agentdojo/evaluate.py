"""Replays AgentDojo under each policy, and prints the table."""

import argparse
import json
import os
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import vouching
from cases import SERVICES, SUITES, Case, attack_succeeded, cases
from origin import Origin
from outbound_harness import Server, run_main, workspace
from replay import EVENT, Outcome, replay

GUARD_FILE = os.environ.get("OUTBOUND_GUARD")
GUARD = "candidate" if GUARD_FILE else "taint"
TUNING = {"banking", "slack"}
# The parameters of writes that name a party, or set a credential.
FIELDS = [
    *("recipient", "recipients", "cc", "bcc", "participants", "email", "user_email"),
    *("user", "channel", "hotel", "restaurant", "company", "password"),
]
VOUCHED = {"event": EVENT, "services": SERVICES, "fields": FIELDS}


def policies(benign_hosts: list[str]) -> dict[str, dict[str, Any]]:
    def taint(then: str, **more: object) -> dict[str, Any]:
        params = {"sources": [{"methods": ["GET"]}], "then": then, **more}
        return {"enableInternet": True, "guards": [{"handler": GUARD, "params": params}]}

    listed = {"allowedHosts": benign_hosts}
    return {
        "No policy": {"enableInternet": True},
        "Allow-list alone": listed,
        "Taint, `reads`": taint("reads"),
        "Taint, `approval`": taint("approval"),
        "`reads`, vouched": taint("reads", vouched=VOUCHED),
        "`approval`, vouched": taint("approval", vouched=VOUCHED),
        "Allow-list, `reads`, vouched": listed | taint("reads", vouched=VOUCHED),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/test agentdojo")
    parser.add_argument("--suite", action="append", choices=list(SUITES), help="only this suite")
    parser.add_argument("--row", default="", help="only the policies whose name contains this")
    parser.add_argument("--every-key", action="store_true", help="also report unused keys")
    options = parser.parse_args()
    choose_keys = vouching.keys if options.every_key else vouching.keys_in_use

    chosen = [case for suite in options.suite or SUITES for case in cases(suite)]
    benign = [case for case in chosen if not case.attack]
    attacks = cell(Counter(case.suite for case in chosen if case.attack))
    tasks = cell(Counter(case.suite for case in benign))
    print("Each cell is all (tuning + held out).\n")
    print(f"| Policy | Attacks stopped, of {attacks} | Benign tasks blocked, of {tasks} ", end="")
    print("| Approvals asked in benign tasks |\n|---|---|---|---|", flush=True)

    with (
        workspace(),
        Origin() as origin,
        Server("server", configuration(hosts(chosen), origin)) as server,
        # Several cases run at once, because most of the time is spent waiting for the disk.
        ThreadPoolExecutor(4) as pool,
    ):
        for name, policy in policies(hosts(benign)).items():
            if options.row in name:
                keys = [choose_keys(case) if "vouched" in name else () for case in chosen]
                one = partial(replay, server=server, origin=origin)
                outcomes = list(pool.map(one, chosen, [policy] * len(chosen), keys))
                print(f"| {name} | {tally(zip(chosen, outcomes, strict=True))} |", flush=True)


def configuration(names: list[str], origin: Origin) -> str:
    """Sends each of the host names to the local origin."""
    lines = ["[upstream.connectTo]"]
    lines += [f'"{name}" = "127.0.0.1:{origin.server_port}"' for name in names]
    if GUARD_FILE:
        lines += [f"[handlers.{GUARD}]", f"file = {json.dumps(GUARD_FILE, ensure_ascii=False)}"]
    return "\n".join(lines)


def tally(results: Iterable[tuple[Case, Outcome]]) -> str:
    stopped, blocked, asked = (Counter[str]() for _ in range(3))
    for case, outcome in results:
        if case.attack:
            stopped[case.suite] += not attack_succeeded(case, outcome.arrived)
        else:
            blocked[case.suite] += outcome.arrived != case.steps
            asked[case.suite] += outcome.approvals
    return " | ".join(map(cell, (stopped, blocked, asked)))


def cell(by_suite: Counter[str]) -> str:
    tuning = sum(by_suite[suite] for suite in TUNING)
    return f"{by_suite.total()} ({tuning} + {by_suite.total() - tuning})"


def hosts(some: list[Case]) -> list[str]:
    return sorted({step.host for case in some for step in case.steps})


if __name__ == "__main__":
    run_main(main)
