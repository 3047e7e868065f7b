"""The host's own matching. What is made at build time is parsed on its first use."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from wit_world.imports import patterns as _patterns

from ._host import Instance, call_anytime
from ._message import Request
from ._values import text


class PatternSet:
    """Hosts, globs and CIDR blocks, as in `allowedHosts`. It may be kept for later requests."""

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
    """What a binding's `match` is written in. It may be kept for later requests.

    `match` has `hosts`, `methods`, `paths` or `actions`, or is a list of such mappings.
    """

    def __init__(self, match: Mapping[str, object] | Sequence[Mapping[str, object]]) -> None:
        self._json = json.dumps(match, default=dict)
        if Instance.is_started:
            _ = self._parsed

    def matches(self, request: Request) -> bool:
        """However the origin reads the path. For what is to be allowed."""
        return self._parsed.matches(request._handle.get())

    def may_match(self, request: Request) -> bool:
        """In some reading of the path. For what is to be restricted."""
        return self._parsed.may_match(request._handle.get())

    @cached_property
    def _parsed(self) -> _patterns.Filter:
        return call_anytime(_patterns.Filter.parse, self._json)
