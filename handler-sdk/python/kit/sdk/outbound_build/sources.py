"""Finds a handler's source files by following `import` statements from the entry."""

import ast
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_IMPORT = re.compile(
    r"(?:^|[:;])[ \t]*((?:from[ \t]+[\w.]+[ \t]+)?import\b[ \t]*(?:\([^)]*\)|(?:\\\n|[^\n;])+))",
    re.MULTILINE,
)
_FILE_NAME = re.compile(r"""["']((?:[\w.-]+/)*[\w.-]+\.\w+)["']""")


@dataclass
class Sources:
    files: set[Path] = field(default_factory=set)
    """The author's modules, and the data files that they mention."""
    imports: set[str] = field(default_factory=set)
    """Every dotted name imported by those modules or by the packages that they use."""


def trace(entry: Path, packages: Path) -> Sources:
    folder = entry.parent
    sources = Sources()
    seen = {entry}
    waiting = [(folder, entry)]
    while waiting:
        root, path = waiting.pop()
        source = path.read_text("utf-8-sig", errors="replace")
        if root == folder:
            sources.files |= {path, *_named_files(source, path, folder)}
        package = path.parent.relative_to(root).parts
        for name in set(_imported(source, package)) - sources.imports:
            sources.imports.add(name)
            for module in _locate(name, (packages, folder)):
                if module[1] not in seen:
                    seen.add(module[1])
                    waiting.append(module)
    return sources


def _imported(source: str, package: tuple[str, ...]) -> Iterator[str]:
    """Yields each imported name that may be a module, and its parent packages."""
    for node in _nodes(source):
        if isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level]] if node.level else []
            base += node.module.split(".") if node.module else []
            names = [[*base, alias.name] for alias in node.names]
        else:
            continue
        for parts in names:
            yield from (".".join(parts[: end + 1]) for end in range(len(parts)))


def _nodes(source: str) -> Iterator[ast.AST]:
    try:
        yield from ast.walk(_parse(source))
    except (SyntaxError, ValueError):
        # The component's Python may accept newer syntax, so fall back to finding imports by regex.
        for statement in _IMPORT.findall(source):
            with suppress(SyntaxError, ValueError):
                yield from _parse(statement).body


def _parse(source: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)


def _locate(name: str, roots: tuple[Path, ...]) -> list[tuple[Path, Path]]:
    """Returns a module's root and file. For `package.*`, returns those of every module in it."""
    *parents, last = parts = name.split(".")
    if parts[0] == "outbound" or parts[0] in sys.stdlib_module_names:
        return []
    for root in roots:
        above = root.joinpath(*parents)
        if last == "*" and (above / "__init__.py").is_file():
            return [(root, path) for path in above.glob("*.py")]
        for path in (above / last / "__init__.py", above / f"{last}.py"):
            if path.is_file():
                return [(root, path)]
    return []


def _named_files(source: str, module: Path, folder: Path) -> Iterator[Path]:
    """Yields the data files that a module may read while it is imported."""
    for name in _FILE_NAME.findall(source):
        for path in (module.parent / name, folder / name):
            with suppress(OSError):
                if ".." not in Path(name).parts and path.is_file():
                    yield path
