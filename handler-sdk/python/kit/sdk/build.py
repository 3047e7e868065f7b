"""Builds a Python handler into a WebAssembly component.

    python3 build.py ENTRY OUT TOOLS

ENTRY is the source file, OUT is the component to write, and TOOLS is a cache for the toolchain.
The paths of the component's source files are written to OUT.inputs.
"""

import sys

# This folder may be read-only, so do not write __pycache__ into it.
sys.dont_write_bytecode = True

OLDEST_PYTHON = (3, 10)


def main() -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("error: building needs Python 3.10 or later as `python3`; install it")
    if len(sys.argv) != 4:
        sys.exit("usage: build.py ENTRY OUT TOOLS")

    # Import these only now, because an older Python cannot parse them.
    from pathlib import Path

    from outbound_build.component import build
    from outbound_build.process import BuildError

    try:
        build(*(Path(path).absolute() for path in sys.argv[1:]))
    except (BuildError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
