"""The time to attach a namespace, start a container and run a job, and a check for leaks."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import uuid4

from outbound_harness import (
    CHECKOUT,
    OUTBOUND,
    Failure,
    Process,
    Server,
    output_of,
    start_engine,
    wait_for,
)
from rig.report import median, p50_p99, print_table, spread
from rig.setup import BOTH_CORES, Options, descriptors, interleaved, shell, start_server

SUM = "awk -F, '{ sum += $2 } END { print sum }' /input/report.csv"
LINES = 1000


def prepare(_: Options) -> None:
    if os.geteuid() != 0:
        raise Failure("it needs root")
    shell("scripts/need engines; mkdir -p target/tmp")
    shell("CGO_ENABLED=0 go build -o target/tmp/probe tests/engines/probe.go")
    # A copy of the binary lets `resources` tell this run's processes from any others.
    os.environ["OUTBOUND_BIN"] = shutil.copy(OUTBOUND, f"{CHECKOUT}/target/tmp/outbound")


def resources(server: Server) -> dict[str, int]:
    processes = 0
    for program in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            processes += (program / "exe").samefile(OUTBOUND)
    # A pair of veth devices exists exactly as long as the namespace that holds one end.
    veths = ["ip", "-o", "link", "show", "type", "veth"]
    return {
        "processes": processes,
        "namespaces": (output_of(veths) + output_of(["docker/bin/nearby", *veths])).count("\n"),
        "registrations": len(server.call("GET", "containers")["items"]),
        "containers": len(output_of(["docker", "ps", "--all", "--quiet"]).split()),
        "files": len(list(Path(os.environ["XDG_CACHE_HOME"], "outbound/docker").rglob("*"))),
    }


def attach_once(server: Server, number: int) -> float:
    """The milliseconds until a sidecar is ready. Every third sidecar then gets SIGKILL."""
    drop = "setpriv --bounding-set=-net_admin,-net_raw,-sys_admin"
    with Process("workload", f"unshare --net {drop} sleep 600".split()) as workload:
        pid = workload.pid
        wait_for("the workload", lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
        inside = f"nsenter --target {pid} --net"
        script = f"""ip link add link{number} up type veth peer eth0 netns {pid}
            {inside} ip link set eth0 up
            {inside} ip address add 10.9.0.2/24 dev eth0
            {inside} ip route add default dev eth0"""
        output_of(["sh", "-ec", script])
        command = [OUTBOUND, "sidecar", "--quiet", "--state-dir", str(server.state), "--id=box"]
        began = time.perf_counter()
        command += [f"--pid={pid}", "--trust-dir=trust"]
        sidecar = subprocess.Popen(command, stdout=subprocess.PIPE)
        if not sidecar.stdout or sidecar.stdout.readline() != b"ready\n":
            raise Failure("a sidecar did not start")
        took = (time.perf_counter() - began) * 1000
        probe = [*inside.split(), "docker/image/bin/probe", "get", "http://192.0.2.1/"]
        if not output_of(probe).startswith("403"):
            raise Failure("an attached namespace was not captured")
        if number % 3 == 0:
            sidecar.kill()
    sidecar.communicate(timeout=60)
    return took


def run_and_kill(server: Server, image: str, victim: str) -> None:
    command = [OUTBOUND, "docker", "--quiet", "--state-dir", str(server.state), "run", "--rm"]
    name = f"box-{uuid4().hex}"
    command += ["--name", name, "--network=bridge", image, "sh", "-c"]
    command.append(f"probe get https://a.test/; sleep {0 if victim == 'nothing' else 600}")
    with Process("docker-run", command) as process:
        wait_for("the container's request", lambda: "403" in process.output(), 60)
        if victim == "container":
            output_of(["docker", "kill", name])
        elif victim == "command":
            process.kill()
        elif victim == "supervisor":
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
            os.kill(int(children.split()[0]), signal.SIGKILL)
        process.child.wait(60)


def attach_and_check_leaks(server: Server, image: str, options: Options) -> None:
    server.register("box")
    most_descriptors, before = descriptors(server), resources(server)
    times = [attach_once(server, number) for number in range(options.sized(100, 2))]
    for victim in ["nothing", "container", "command", "supervisor"] * options.slow_rounds:
        run_and_kill(server, image, victim)
    try:
        wait_for(
            "", lambda: descriptors(server) <= most_descriptors and resources(server) == before, 60
        )
    except Failure:
        raise Failure(
            f"leak: {before} and {most_descriptors} descriptors"
            f" became {resources(server)} and {descriptors(server)}"
        ) from None
    print_table("Containers", ["Step", "p50, ms", "p99, ms"], [["Attach", *p50_p99(times)]])


def measure_engine(engine: str, image: str, server: Server, rounds: int) -> list[list[str]]:
    def bare(network: str) -> list[str]:
        mount = f"--volume={Path('inputs').resolve()}:/input:ro"
        return [engine, "run", "--rm", f"--network={network}", mount, image, "sh", "-c", SUM]

    def job(state: str, network: object = "deny") -> list[str]:
        manifest = {
            "request_id": uuid4().hex,
            "image_digest": image,
            "command": ["sh", "-c", f"{SUM} >/output/sum.json"],
            "inputs": [{"source": "report.csv", "mount": "/input/report.csv"}],
            "output": "/output/sum.json",
            "output_schema": {"type": "integer"},
            "network": network,
        }
        Path("job.json").write_text(json.dumps(manifest))
        flags = ["--state-dir", state, "--engine", engine, "--inputs", "inputs"]
        return [OUTBOUND, "job", "run", "job.json", *flags]

    echo = [engine, "run", "--rm", image, "echo", str(LINES)]
    policy = {"allowedHosts": ["a.test"]}
    commands: dict[str, Callable[[], list[str]]] = {
        "echo": lambda: echo,
        "none": lambda: bare("none"),
        "bridge": lambda: bare("bridge"),
        "`run`": lambda: [OUTBOUND, *echo],
        "Job, no network": lambda: job(str(server.state)),
        "Job, with a policy": lambda: job(str(server.state), policy),
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for name in interleaved(rounds + 1, list(commands)):
        command, began = commands[name](), time.perf_counter()
        if output_of(command).strip() != str(LINES):
            raise Failure(f"{' '.join(command)} did not print {LINES}")
        times[name].append((time.perf_counter() - began) * 1000)

    rows = []
    # The first three commands are the baselines of the last three. The first round warms up.
    for baseline, name in zip(list(commands)[:3], list(commands)[3:], strict=True):
        base = times[baseline][1:]
        added = [mine - theirs for mine, theirs in zip(times[name][1:], base, strict=True)]
        rows.append([engine.title(), name, median(base), spread(added, 0)])
    return rows


def run(options: Options) -> None:
    Path("inputs").mkdir()
    Path("inputs/report.csv").write_text("name,1\n" * LINES)
    with ExitStack() as stack:
        images = {}
        for engine in ("docker", "podman"):
            home, probe = Path(engine).resolve(), f"{CHECKOUT}/target/tmp/probe"
            images[engine] = stack.enter_context(start_engine(engine, home, probe))
            os.environ["PATH"] = f"{home}/bin:{os.environ['PATH']}"
        server = stack.enter_context(start_server("server", cores=BOTH_CORES))
        attach_and_check_leaks(server, images["docker"], options)
        rounds = 2 * options.rounds - 1
        rows = [row for each in images.items() for row in measure_engine(*each, server, rounds)]
    print_table("Containers: engines", ["Engine", "Work", "Engine alone, ms", "Added, ms"], rows)
