"""Turns a binding's params into the type that the handler declares for them."""

import dataclasses
import enum
import json
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias

from ._errors import HostError
from ._patterns import Filter, PatternSet

Parser: TypeAlias = Callable[[Any, str], Any]
"""Takes a JSON value, and its path within the params for use in error messages."""

_SCALARS = {str: "a string", bool: "true or false", int: "an integer", NoneType: "null"}


class ParamsError(ValueError):
    def __init__(self, path: str, problem: object) -> None:
        super().__init__(f"{path}: {problem}" if path else str(problem))


def parser_for(kind: Any, known: dict[type, Parser] | None = None) -> Parser:
    """Raises `TypeError` for a type that JSON cannot represent, so that the build fails."""
    known = {} if known is None else known
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind in (Any, object):
        return lambda value, _: value
    if hasattr(kind, "__value__"):  # Made by a `type` statement.
        return parser_for(kind.__value__, known)
    if origin in _SCALARS:
        return lambda value, path: _expect(value, path, _SCALARS[kind], kind)
    if kind is float:
        return lambda value, path: float(_expect(value, path, "a number", int, float))
    if origin in (UnionType, typing.Union):
        return _union([parser_for(option, known) for option in arguments])
    if origin is Literal:
        return _choice([(option, option) for option in arguments])
    if isinstance(origin, enum.EnumMeta):
        return _choice([(member.value, member) for member in kind])
    if origin in (list, Sequence, set, frozenset) or (origin is tuple and arguments[1:] == (...,)):
        item = parser_for(arguments[0] if arguments else Any, known)
        return _list(list if origin is Sequence else origin, item)
    if origin in (dict, Mapping) and arguments[:1] in ((), (str,)):
        return _dict(parser_for(arguments[1] if arguments else Any, known))
    if kind is PatternSet:
        return _list(PatternSet, parser_for(str))
    if kind is Filter:
        return lambda value, path: validated(path, lambda: Filter(value))
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return known.get(kind) or _dataclass(kind, known)
    raise TypeError(f"params cannot be of the type {getattr(kind, '__name__', kind)}")


def validated(path: str, make: Callable[[], Any]) -> Any:
    """Runs `make`, and converts its validation errors into a `ParamsError`."""
    try:
        return make()
    except ValueError as error:
        raise ParamsError(path, error) from None
    except HostError as error:
        raise ParamsError(path, error.message) from None


def _expect(value: Any, path: str, wanted: str, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ParamsError(path, f"expected {wanted}, not {json.dumps(value):.60}")
    return value


def _union(options: list[Parser]) -> Parser:
    def parse(value: Any, path: str) -> Any:
        problems = []
        for option in options:
            try:
                return option(value, path)
            except ParamsError as error:
                problems.append(str(error))
        raise ParamsError("", "; or ".join(problems))

    return parse


def _choice(options: list[tuple[Any, Any]]) -> Parser:
    wanted = "one of " + ", ".join(json.dumps(written) for written, _ in options)

    def parse(value: Any, path: str) -> Any:
        for written, meant in options:
            if type(written) is type(value) and written == value:
                return meant
        return _expect(value, path, wanted)

    return parse


def _list(collect: Callable[[Any], Any], item: Parser) -> Parser:
    def parse(value: Any, path: str) -> Any:
        values = _expect(value, path, "a list", list)
        items = [item(value, f"{path}[{index}]") for index, value in enumerate(values)]
        return validated(path, lambda: collect(items))

    return parse


def _dict(item: Parser) -> Parser:
    def parse(value: Any, path: str) -> Any:
        values = _expect(value, path, "an object", dict)
        return {key: item(value, _child_path(path, key)) for key, value in values.items()}

    return parse


def _dataclass(kind: Any, known: dict[type, Parser]) -> Parser:
    fields = [field for field in dataclasses.fields(kind) if field.init]
    # Params are usually written in camel case, like the rest of the configuration.
    names = {key: field.name for field in fields for key in (field.name, _camel(field.name))}
    required = [f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING]

    def parse(value: Any, path: str) -> Any:
        given = {}
        for key, item in _expect(value, path, "an object", dict).items():
            if key not in names:
                keys = ", ".join(_camel(field.name) for field in fields) or "none"
                raise ParamsError(_child_path(path, key), f"unknown key; the keys are: {keys}")
            if names[key] in given:
                raise ParamsError(_child_path(path, key), "given twice, in two spellings")
            given[names[key]] = parsers[names[key]](item, _child_path(path, key))
        for name in required:
            if name not in given:
                raise ParamsError(_child_path(path, _camel(name)), "missing")
        return validated(path, lambda: kind(**given))

    known[kind] = parse  # Register it first, because a field may have this same type.
    hints = typing.get_type_hints(kind)
    parsers = {field.name: parser_for(hints[field.name], known) for field in fields}
    return parse


def _child_path(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _camel(name: str) -> str:
    return re.sub(r"(?<=[^_])_([a-z0-9])", lambda match: match[1].upper(), name)
