"""The command line of scripts/soak: runs it, samples the host, and gives the verdict."""

import argparse
import threading
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from rig.failure import Failure, run_main
from rig.host import Host
from rig.report import print_table, spread, verdict
from rig.workspace import make_certificate, workspace

from steady.soak import judge as judging
from steady.soak import turmoil
from steady.soak.gauges import FLAT, SHORTEST_SECONDS, Gauge, new_gauges
from steady.soak.judge import Judge
from steady.soak.ledger import Ledger
from steady.soak.orchestrator import Orchestrator
from steady.soak.origin import serve_origin
from steady.soak.protocol import FIRST_BYTE_SECONDS, ORIGIN, REFUSING

STAYING = 3
_CONFIG = f"""
[upstream]
caFiles = ["cert.pem"]
firstByteTimeoutSeconds = {FIRST_BYTE_SECONDS}

[upstream.connectTo]
"{ORIGIN}:80" = "127.0.0.1:8000"
"{ORIGIN}:443" = "127.0.0.1:8443"
"{REFUSING}" = "127.0.0.1:8001"
"""


def _soak(host: Host, judge: Judge, gauges: list[Gauge], seconds: int) -> list[list[str]]:
    """A row for each tenth of the run."""
    orchestrator = Orchestrator(host, judge, seconds)
    orchestrator.upload()
    host.call("PUT", "handlers/marker/grants", {"secrets": ["TOKEN"]})
    stop, rows = threading.Event(), []
    with ThreadPoolExecutor(STAYING + 2) as pool:
        try:
            threads = [
                *(
                    pool.submit(turmoil.stay, orchestrator, stop, f"box-{n}")
                    for n in range(STAYING)
                ),
                pool.submit(turmoil.churn, orchestrator, stop, "passing"),
                pool.submit(turmoil.upload, orchestrator, stop),
            ]
            began = time.monotonic()
            for tenth in range(10):
                requests, wrong = judge.requests, judge.wrong
                while not gauges[0].tenths[tenth] or (
                    time.monotonic() < began + seconds * (tenth + 1) / 10
                ):
                    for failed in wait(threads, 0.25, FIRST_COMPLETED).done:
                        host.check_running()
                        failed.result()
                    for gauge in gauges:
                        gauge.tenths[tenth].append(gauge.read(host))
                counts = (tenth + 1, judge.requests - requests, judge.wrong - wrong)
                held = (spread(gauge.tenths[tenth], 0) for gauge in gauges)
                rows.append([*(f"{count:,}" for count in counts), *held])
        finally:
            stop.set()
    for thread in threads:
        thread.result()
    return rows


def _flatness(gauges: list[Gauge], seconds: int) -> list[str]:
    """Prints it, and returns the complaints."""
    if seconds < SHORTEST_SECONDS:
        print(f"Flatness is not judged in a run of under {SHORTEST_SECONDS} s.")
        return []
    rows = (
        [it.title, f"{it.early():.1f}", f"{it.late():.1f}", f"{it.slack:g}", verdict(it.is_flat())]
        for it in gauges
    )
    print_table(FLAT, ["What", "Tenths 4 and 5", "Tenths 9 and 10", "Slack", "Flat"], rows)
    return [f"not flat: {gauge.title}" for gauge in gauges if not gauge.is_flat()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak")
    parser.add_argument("seconds", nargs="?", type=int, default=600, metavar="SECONDS", help="600")
    seconds = parser.parse_args().seconds
    if seconds < 15:
        parser.error("it takes 15 s or more for all to happen")

    judge, gauges = Judge(Ledger()), new_gauges()
    with workspace():
        make_certificate(ORIGIN)
        with (
            serve_origin(judge, 8000, is_tls=False),
            serve_origin(judge, 8443, is_tls=True),
            Host("soak", _CONFIG) as host,
        ):
            rows = _soak(host, judge, gauges, seconds)

    print_table(
        f"The host over {seconds} s, as the median of each tenth with its least and most.",
        ["Tenth", "Requests", "Wrong", *(gauge.title for gauge in gauges)],
        rows,
    )
    required = (*turmoil.REQUIRED, *judging.REQUIRED)
    print_table(
        f"What happened, with {judge.requests:,} requests, of which {judge.wrong:,} were wrong.",
        ["Event", "Times"],
        ([event, f"{judge.events[event]:,}"] for event in sorted({*required, *judge.events})),
    )
    complaints = [
        *(f"wrong: {why}" for why in judge.first_wrong),
        *(f"never happened: {event}" for event in required if not judge.events[event]),
        *_flatness(gauges, seconds),
    ]
    if complaints:
        raise Failure("\n  ".join(["the host did not hold", *complaints]))


run_main("soak", main)
