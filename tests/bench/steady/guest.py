"""Builds the handlers in C that lie beside these modules."""

from pathlib import Path

from rig.process import output_of
from rig.workspace import OUTBOUND


def build(source: Path) -> bytes:
    built = Path(f"{source.stem}.wasm")
    output_of([OUTBOUND, "handler", "build", str(source), "--out", str(built)])
    return built.read_bytes()
