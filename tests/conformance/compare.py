"""Compares the reports that scripts/conformance leaves. The first route is the baseline."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

# From best to worst. The suite has other words for the ways in which a closing handshake fails.
RANKS = {"OK": 0, "INFORMATIONAL": 0, "NON-STRICT": 1, "UNIMPLEMENTED": 2, "FAILED": 3}


class Outcome(NamedTuple):
    behavior: str
    close: str

    def __str__(self) -> str:
        return f"{self.behavior} (close {self.close})"

    def is_worse_than(self, other: "Outcome") -> bool:
        return any(rank(mine) > rank(theirs) for mine, theirs in zip(self, other, strict=True))


def main(routes: list[str]) -> int:
    worse = 0
    for side in ("client", "origin"):
        reports = {route: read(f"{side}-{route}") for route in routes}
        tabulate(side, reports)
        worse += sum(compare(route, reports[route], reports[routes[0]]) for route in routes[1:])
        print()
    print(f"Cases that the host makes worse: {worse}")
    return 1 if worse else 0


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
        # Compressed frames could not be searched for the secret, so the host takes the offer out.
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
    sys.exit(main(sys.argv[1:]))
