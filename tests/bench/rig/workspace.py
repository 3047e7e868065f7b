"""The directory and the network that a benchmark works in."""

import os
import resource
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig.failure import Failure
from rig.process import output_of

CHECKOUT = Path(__file__).resolve().parents[3]
OUTBOUND = str(
    Path(os.environ.get("OUTBOUND_BIN") or CHECKOUT / "target/release/outbound").resolve()
)


@contextmanager
def workspace() -> Iterator[Path]:
    """Enters a scratch directory on a disk, brings loopback up, and allows all the open files."""
    if [name for _, name in socket.if_nameindex()] != ["lo"] and not os.getenv("BENCH_ISOLATED"):
        raise Failure("this needs a network namespace of its own; start it by its script")
    disk = os.environ.get("TMPDIR", "/var/tmp")
    if output_of(["stat", "--file-system", "--format=%T", disk]).strip() in ("tmpfs", "ramfs"):
        raise Failure(f"{disk} is in memory, where nothing is durable; set TMPDIR to a disk")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in ("OUTBOUND_HOST", "OUTBOUND_STATE_DIR"):
            del os.environ[name]

    before = Path.cwd()
    with tempfile.TemporaryDirectory(dir=disk, prefix="bench-") as scratch:
        os.chdir(scratch)
        os.environ["XDG_CACHE_HOME"] = str(Path("cache").resolve())
        os.environ["XDG_DATA_HOME"] = str(Path("homes").resolve())
        try:
            yield Path.cwd()
        finally:
            os.chdir(before)


def make_certificate(*names: str, curve: str = "P-256", prefix: str = "") -> None:
    """Writes cert.pem, self-signed for these names and 127.0.0.1, and key.pem, after `prefix`."""
    alternatives = ",".join([*(f"DNS:{name}" for name in names), "IP:127.0.0.1"])
    command = (
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:{curve} -nodes -days 1"
        f" -subj /CN={names[0]} -addext subjectAltName={alternatives}"
        f" -keyout {prefix}key.pem -out {prefix}cert.pem"
    )
    output_of(command.split())
