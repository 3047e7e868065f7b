"""Wraps the author's `handle`, and supplies the arguments that it declares."""

import inspect
import json
import typing
from types import ModuleType
from typing import Any

from ._context import Context
from ._message import Request
from ._params import parser_for, validated

# The most bindings whose parsed params an instance caches. A full cache is cleared.
_MAX_CACHED_PARAMS = 1024


class Handler:
    def __init__(self, module: ModuleType) -> None:
        """Raises `TypeError` if the module is not a valid handler."""
        function = getattr(module, "handle", None)
        if not callable(function):
            raise TypeError("a handler needs a function `handle(request)`")
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("`handle` cannot be async; use `start_fetch` to overlap requests")
        if inspect.isgeneratorfunction(function):
            raise TypeError("`handle` cannot yield; return `Response(chunks())` to stream")
        names = list(inspect.signature(function).parameters)
        self._wanted = set(names[1:])
        if not names or {"context", "params"} & {names[0]} or self._wanted - {"context", "params"}:
            raise TypeError("`handle` takes the request, and then only `context` and `params`")

        self._function = function
        self._check = getattr(module, "check_params", None)
        hints = typing.get_type_hints(function) if "params" in self._wanted else {}
        self._parser = parser_for(hints.get("params", Any))
        self._parsed: dict[int, object] = {}

    def parse(self, params: str) -> object:
        """Raises `ParamsError` if the params are invalid."""
        parsed = self._parser(json.loads(params), "")
        if check := self._check:
            validated("", lambda: check(parsed))
        return parsed

    def __call__(self, request: Request, context: Context) -> object:
        arguments: dict[str, object] = {}
        if "context" in self._wanted:
            arguments["context"] = context
        if "params" in self._wanted:
            arguments["params"] = self._params(context)
        return self._function(request, **arguments)

    def _params(self, context: Context) -> object:
        resource = context._handle.get()
        key = resource.params_id()
        if key not in self._parsed:
            if len(self._parsed) == _MAX_CACHED_PARAMS:
                self._parsed.clear()
            self._parsed[key] = self.parse(resource.params())
        return self._parsed[key]
