"""Lets modules be imported at run time, when there is no file system.

The component is a snapshot of the interpreter, so it contains only the modules imported at build
time. But codecs, `strptime` and many other functions import modules on first use, so the remaining
sources are included in compressed form.
"""

import importlib.util
import sys
import zlib
from collections.abc import Iterator, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class _Source(NamedTuple):
    path: str
    is_package: bool
    packed: bytes


class Archive(Loader):
    """A finder and loader for `sys.meta_path`."""

    def __init__(self) -> None:
        self._sources: dict[str, _Source] = {}

    def add(self, root: Path, without: frozenset[str] = frozenset()) -> None:
        """Adds the modules below `root`, except those that are already imported or added."""
        for name, path, is_package in _modules(root, "", without):
            if name not in sys.modules and name not in self._sources:
                source = path.read_bytes() if path.is_file() else b""
                self._sources[name] = _Source(str(path), is_package, zlib.compress(source))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        source = self._sources.get(name)
        if source is None:
            return None
        spec = ModuleSpec(name, self, origin=source.path, is_package=source.is_package)
        spec.has_location = True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        code = compile(self.get_source(name), self._sources[name].path, "exec", dont_inherit=True)
        exec(code, vars(module))

    def get_source(self, name: str) -> str:
        if name not in self._sources:
            raise ImportError(name)
        return importlib.util.decode_source(zlib.decompress(self._sources[name].packed))


def _modules(
    folder: Path, prefix: str, without: frozenset[str]
) -> Iterator[tuple[str, Path, bool]]:
    for path in sorted(folder.iterdir()):
        name = prefix + path.stem
        if name in without or path.stem in ("__init__", "__main__", "__pycache__"):
            continue
        if path.suffix == ".py":
            yield name, path, False
        elif path.name.isidentifier() and path.is_dir():
            yield name, path / "__init__.py", True
            yield from _modules(path, f"{name}.", without)
