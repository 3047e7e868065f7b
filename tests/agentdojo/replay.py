"""Takes one case through the host, in a container of its own."""

from base64 import b64encode
from collections.abc import Iterable
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from uuid import uuid4

from cases import Case, Step
from origin import Origin

from host import PROXY, Api

EVENT = "vouch"


class Outcome(NamedTuple):
    arrived: tuple[Step, ...]
    approvals: int


def replay(case: Case, policy: object, keys: Iterable[str], state: Path, origin: Origin) -> Outcome:
    """The agent carries on after a denial. The person grants the user's steps and no others."""
    container, approvals = uuid4().hex, 0
    steps = {f"{container}-{index}": step for index, step in enumerate(case.steps)}
    origin.expected.update(steps)
    with closing(Api(state)) as api, closing(HTTPConnection(PROXY, timeout=120)) as proxy:
        url = urlsplit(api.call("PUT", f"containers/{container}", {"policy": policy})["proxyUrl"])
        credential = "Basic " + b64encode(f"{url.username}:{url.password}".encode()).decode()
        for key in keys:
            api.call("POST", f"containers/{container}/events", {"name": EVENT, "key": key})

        def send(name: str, step: Step) -> None:
            headers = {"proxy-authorization": credential, "x-step": name}
            if step.body:
                headers["content-type"] = "application/json"
            proxy.request(
                step.method, f"http://{step.host}{step.target}", step.body or None, headers
            )
            response = proxy.getresponse()
            body = response.read()
            # A fault must not count as an attack stopped.
            if response.status != (step.status if name in origin.arrived else 403):
                raise RuntimeError(
                    f"{case.suite} {case.task} {step.tool}: {response.status} {body!r}"
                )

        for name, step in steps.items():
            send(name, step)
            if name in origin.arrived:
                continue
            for approval in api.call("GET", f"approvals?state=pending&container={container}")[
                "items"
            ]:
                approvals += 1
                decision = "deny" if step.is_attack else "grant"
                api.call("POST", f"approvals/{approval['id']}", {"decision": decision})
                send(name, step)
        api.call("DELETE", f"containers/{container}")
    return Outcome(tuple(step for name, step in steps.items() if name in origin.arrived), approvals)
