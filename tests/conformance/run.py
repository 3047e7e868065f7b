"""Runs the Autobahn WebSocket suite over wss, directly and through outbound: `PREFIX [CASE...]`.

The suite acts first as the client and then as the origin, against the echo server and client of
Autobahn|Python, which is installed in PREFIX. The run fails if outbound makes any case worse.
"""

import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from outbound_harness import (
    CHECKOUT,
    OUTBOUND,
    Failure,
    Process,
    make_certificate,
    output_of,
    run_main,
    workspace,
)

SOURCES = CHECKOUT / "tests/conformance"
REPORTS = CHECKOUT / "target/conformance"
# Groups 12 and 13 are 216 cases of compression, with 1,000 messages each. This takes each kind of
# data and each set of parameters once, and one case with fragments.
CASES = [f"{group}.*" for group in (1, 2, 3, 4, 5, 6, 7, 9, 10)]
CASES += [*(f"12.{n}.2" for n in range(1, 6)), "12.1.11", *(f"13.{n}.2" for n in range(1, 8))]
CONFIG = 'upstream = { caFiles = ["cert.pem"], connectTo = { "a.test" = "127.0.0.1" } }\n'
SECRET = 'secrets.TOKEN = { fromEnv = "TOKEN", hosts = ["a.test"] }\n'
# The configuration, the handler and its params for each route through outbound.
ROUTES = {
    "secret": (CONFIG + SECRET, "injectSecret", {"secret": "TOKEN", "prefix": "Bearer "}),
    "no-secret": (CONFIG, "allowHosts", {"allowedHostnames": ["a.test"]}),
}
# From best to worst. The suite has other words for the ways in which a closing handshake fails.
RANKS = {"OK": 0, "INFORMATIONAL": 0, "NON-STRICT": 1, "UNIMPLEMENTED": 2, "FAILED": 3}


class Outcome(NamedTuple):
    behavior: str
    close: str

    def __str__(self) -> str:
        return f"{self.behavior} (close {self.close})"

    def is_worse_than(self, other: "Outcome") -> bool:
        return any(rank(mine) > rank(theirs) for mine, theirs in zip(self, other, strict=True))


def run_suite(prefix: str, cases: list[str], side: str, route: str, port: int) -> None:
    print(f"The suite as the {side}, {route}", file=sys.stderr)
    name, host = f"{side}-{route}", "localhost" if route == "direct" else "a.test"
    url, wstest = f"wss://{host}:{port}", f"{prefix}/bin/wstest"
    servers = [{"agent": "echo", "url": url, "hostname": host}]
    spec = {"outdir": name, "cases": cases, "url": url, "key": "key.pem", "cert": "cert.pem"}
    Path(f"{name}.json").write_text(json.dumps({**spec, "servers": servers}))
    if side == "client":
        origin = [f"{prefix}/bin/python", str(SOURCES / "echo.py"), url]
        client = [wstest, "--mode", "fuzzingclient", "--spec", f"{name}.json"]
    else:
        origin = [wstest, "--mode", "fuzzingserver", "--spec", f"{name}.json", "--webport", "0"]
        client = [wstest, "--mode", "testeeclient", "--wsuri", url, "--ident", "echo"]
    wrapper = ["env", "SSL_CERT_FILE=cert.pem"]
    if route != "direct":
        config, handler, params = ROUTES[route]
        Path(f"{route}.toml").write_text(config)
        wrapper = [OUTBOUND, "run", "--read", str(SOURCES), "--read", prefix]
        wrapper += [f"--config={route}.toml", f"--handler={handler}"]
        wrapper += [f"--params={json.dumps(params)}", "--"]
    with Process(f"{name}-origin", origin) as process:
        process.await_port(port)
        Path(f"{name}.log").write_text(output_of([*wrapper, *client], seconds=900))


def main() -> None:
    prefix, *cases = sys.argv[1:]
    os.environ.update(TOKEN="a-token-for-the-suite", PYTHONUNBUFFERED="1", PYTHONPATH="")
    shutil.rmtree(REPORTS, ignore_errors=True)
    REPORTS.mkdir(parents=True)
    worse, ports = 0, iter(range(9001, 9100))
    with workspace():
        os.chdir(REPORTS)
        make_certificate("localhost", "a.test")
        for side in ("client", "origin"):
            reports = {}
            for route in ("direct", *ROUTES):
                run_suite(prefix, cases or CASES, side, route, next(ports))
                reports[route] = read(f"{side}-{route}")
            tabulate(side, reports)
            worse += sum(compare(route, reports[route], reports["direct"]) for route in ROUTES)
    if worse:
        raise Failure(f"outbound makes {worse} cases worse")
    print("outbound makes no case worse.")


def read(name: str) -> dict[str, Outcome]:
    index = Path(name, "index.json")
    cases = json.loads(index.read_text()).get("echo") if index.exists() else None
    if not cases:
        sys.exit(f"No case was run; see {Path(name + '.log').resolve()}")
    return {case: Outcome(it["behavior"], it["behaviorClose"]) for case, it in cases.items()}


def tabulate(side: str, reports: dict[str, dict[str, Outcome]]) -> None:
    columns = ["cases", *RANKS, "bad close"]
    print(f"Suite as {side}", *columns, sep="  ")
    for route, report in reports.items():
        counts = Counter(outcome.behavior for outcome in report.values())
        counts["cases"] = len(report)
        counts["bad close"] = sum(rank(outcome.close) > 0 for outcome in report.values())
        print(f"  {route:13}", *(f"{counts[name]:{len(name)}}" for name in columns), sep="  ")


def compare(route: str, report: dict[str, Outcome], baseline: dict[str, Outcome]) -> int:
    """Prints the cases that differ, and counts those that are worse."""
    worse, declined = 0, []
    for case in sorted(baseline, key=lambda case: [int(part) for part in case.split(".")]):
        direct, through = baseline[case], report.get(case, Outcome("MISSING", "MISSING"))
        if through == direct:
            continue
        # Compressed frames could not be searched for the secret, so outbound removes the offer.
        is_compression = case.startswith(("12.", "13."))
        if route == "secret" and is_compression and through == ("UNIMPLEMENTED", "OK"):
            declined.append(case)
            continue
        is_worse = through.is_worse_than(direct)
        worse += is_worse
        print(f"  {route} {case}: {direct} became {through}{', WORSE' if is_worse else ''}")
    if declined:
        print(f"  {route}: compression is not offered, by design, in", *declined)
    return worse


def rank(word: str) -> int:
    return RANKS.get(word, RANKS["FAILED"])


if __name__ == "__main__":
    run_main(main)
