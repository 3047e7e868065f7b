"""The command line of `scripts/test soak`."""

import argparse
import threading
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from outbound_harness import Failure, Server, make_certificate, run_main, workspace
from rig.report import print_table, spread

from soak import checker as checks
from soak import disruptions
from soak.checker import Checker
from soak.gauges import FLAT, SHORTEST_SECONDS, Gauge, new_gauges
from soak.orchestrator import Orchestrator
from soak.origin import serve_origin
from soak.protocol import FIRST_BYTE_SECONDS, ORIGIN, REFUSING
from soak.timeline import ChangeLog

LONG_LIVED = 3
_CONFIG = f"""
[upstream]
caFiles = ["cert.pem"]
firstByteTimeoutSeconds = {FIRST_BYTE_SECONDS}

[upstream.connectTo]
"{ORIGIN}:80" = "127.0.0.1:8000"
"{ORIGIN}:443" = "127.0.0.1:8443"
"{REFUSING}" = "127.0.0.1:8001"
"""


def _soak(server: Server, checker: Checker, gauges: list[Gauge], seconds: int) -> list[list[str]]:
    """Returns a row for each tenth of the run."""
    orchestrator = Orchestrator(server, checker, seconds)
    orchestrator.upload()
    server.call("PUT", "handlers/marker/grants", {"secrets": ["TOKEN"]})
    stop, rows = threading.Event(), []
    with ThreadPoolExecutor(LONG_LIVED + 2) as pool:
        try:
            threads = [
                *(
                    pool.submit(disruptions.swap_policies, orchestrator, stop, f"box-{n}")
                    for n in range(LONG_LIVED)
                ),
                pool.submit(disruptions.churn, orchestrator, stop, "short-lived"),
                pool.submit(disruptions.upload, orchestrator, stop),
            ]
            began = time.monotonic()
            for tenth in range(10):
                requests, wrong = checker.requests, checker.wrong
                while not gauges[0].tenths[tenth] or (
                    time.monotonic() < began + seconds * (tenth + 1) / 10
                ):
                    for failed in wait(threads, 0.25, FIRST_COMPLETED).done:
                        server.check_running()
                        failed.result()
                    for gauge in gauges:
                        gauge.tenths[tenth].append(gauge.read(server))
                counts = (tenth + 1, checker.requests - requests, checker.wrong - wrong)
                readings = (spread(gauge.tenths[tenth], 0) for gauge in gauges)
                rows.append([*(f"{count:,}" for count in counts), *readings])
        finally:
            stop.set()
    for thread in threads:
        thread.result()
    return rows


def _flatness(gauges: list[Gauge], seconds: int) -> list[str]:
    """Prints the gauges, and returns a complaint for each one that grew."""
    if seconds < SHORTEST_SECONDS:
        print(f"Flatness is not checked in a run of under {SHORTEST_SECONDS} s.")
        return []
    rows = (
        [it.title, f"{it.early():.1f}", f"{it.late():.1f}", f"{it.slack:g}", str(it.is_flat())]
        for it in gauges
    )
    print(FLAT, end="\n\n")
    print_table("Growth", ["What", "Tenths 4 and 5", "Tenths 9 and 10", "Slack", "Flat"], rows)
    return [f"not flat: {gauge.title}" for gauge in gauges if not gauge.is_flat()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/test soak")
    parser.add_argument("seconds", nargs="?", type=int, default=600, metavar="SECONDS", help="600")
    seconds = parser.parse_args().seconds
    if seconds < 15:
        parser.error("SECONDS must be at least 15, so that every kind of event happens")

    checker, gauges = Checker(ChangeLog()), new_gauges()
    with workspace():
        make_certificate(ORIGIN)
        with (
            serve_origin(checker, 8000, is_tls=False),
            serve_origin(checker, 8443, is_tls=True),
            Server("soak", _CONFIG) as server,
        ):
            rows = _soak(server, checker, gauges, seconds)

    print_table(
        f"The server over {seconds} s, with the median and the range in each tenth",
        ["Tenth", "Requests", "Wrong", *(gauge.title for gauge in gauges)],
        rows,
    )
    required = (*disruptions.REQUIRED, *checks.REQUIRED)
    print_table(
        f"What happened, with {checker.requests:,} requests, of which {checker.wrong:,} were wrong",
        ["Event", "Times"],
        ([event, f"{checker.events[event]:,}"] for event in sorted({*required, *checker.events})),
    )
    complaints = [
        *(f"wrong: {why}" for why in checker.first_wrong),
        *(f"never happened: {event}" for event in required if not checker.events[event]),
        *_flatness(gauges, seconds),
    ]
    if complaints:
        raise Failure("\n  ".join(["the soak test failed", *complaints]))


run_main(main)
