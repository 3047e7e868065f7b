"""Patterns and filters, matched by the server. Those created at build time are parsed lazily."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from wit_world.imports import patterns as _patterns

from ._message import Request
from ._runtime import Instance, call_anytime
from ._values import text


class PatternSet:
    """Host names, globs and CIDR blocks, as in `allowedHosts`. Reusable across requests."""

    def __init__(self, patterns: Iterable[str]) -> None:
        if isinstance(patterns, str):
            raise TypeError("expected a list of patterns, not one str")
        self._patterns = [text(pattern) for pattern in patterns]
        if Instance.is_started:
            _ = self._parsed

    def matches(self, request: Request) -> bool:
        return self._parsed.matches(request._handle.get())

    @cached_property
    def _parsed(self) -> _patterns.PatternSet:
        return call_anytime(_patterns.PatternSet.parse, self._patterns)


class Filter:
    """A request filter, in the same syntax as a binding's `match`. Reusable across requests.

    `match` has `hosts`, `methods`, `paths` or `actions`, or is a list of such mappings.
    """

    def __init__(self, match: Mapping[str, object] | Sequence[Mapping[str, object]]) -> None:
        self._json = json.dumps(match, default=dict)
        if Instance.is_started:
            _ = self._parsed

    def matches(self, request: Request) -> bool:
        """Whether the request matches however its path is normalised. Use this to allow."""
        return self._parsed.matches(request._handle.get())

    def may_match(self, request: Request) -> bool:
        """Whether any normalisation of the request's path matches. Use this to restrict."""
        return self._parsed.may_match(request._handle.get())

    @cached_property
    def _parsed(self) -> _patterns.Filter:
        return call_anytime(_patterns.Filter.parse, self._json)
