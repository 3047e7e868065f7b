"""Runs at build time, in the interpreter whose memory then becomes the component."""

import gc
import importlib.util
import linecache
import logging
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from . import _log
from ._archive import Archive
from ._exports import Exports
from ._handler import Handler

# Large parts of the standard library that need a screen, a terminal or an installation.
_EXCLUDED = frozenset(
    {"_pyrepl", "curses", "ensurepip", "idlelib", "pydoc_data", "test"}
    | {"tkinter", "turtle", "turtledemo", "venv"}
)


def prepare(entry: str, *, packages: str, report: str) -> type[Exports]:
    """Loads the handler. On failure, writes the traceback to the file `report`."""
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[_log.LogHandler()])
    sys.dont_write_bytecode = True
    folder = Path(entry).parent
    try:
        Exports.handler = Handler(_load(Path(entry)))
    except BaseException as error:
        Path(report).write_text(_log.format_error(error), "utf-8", errors="backslashreplace")
        raise

    archive = Archive()
    archive.add(Path(linecache.__file__).parent, without=_EXCLUDED)
    archive.add(Path(packages))
    archive.add(folder)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), archive)

    # Cache the sources for tracebacks. An entry with no mtime is never checked against its file.
    for path in {entry, *map(str, folder.rglob("*.py"))}:
        linecache.cache[path] = (0, None, linecache.getlines(path), path)

    # Instances share the snapshot's pages until they write to them, and a garbage collection would
    # write to them.
    gc.collect()
    gc.freeze()
    return Exports


def _load(entry: Path) -> ModuleType:
    """Imports the entry, under its own name if importing that name would find the same file."""
    found = importlib.util.find_spec(entry.stem) if _is_free(entry.stem) else None
    name = entry.stem if found and found.origin == str(entry) else "__handler__"
    loader = SourceFileLoader(name, str(entry))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _is_free(name: str) -> bool:
    return name.isidentifier() and name not in sys.modules
