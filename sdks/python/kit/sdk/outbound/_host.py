"""Calls to the host, and the handles that it gives out."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Generic, ParamSpec, TypeVar

from componentize_py_types import Err

from ._errors import HostError

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Resource = TypeVar("_Resource", bound=AbstractContextManager[object])


class Instance:
    """Where this instance is in its life."""

    is_started = False
    """False while the module is imported, which happens at build time and without a host."""
    call = 0
    """The number of the present call of `handle`."""
    is_handling = False
    has_responded = False


def call(function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Calls an import that can fail, or that needs a request to be under way."""
    if not Instance.is_handling:
        raise RuntimeError("the host can only be called while `handle` runs")
    return call_anytime(function, *args, **kwargs)


def call_anytime(function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    try:
        return function(*args, **kwargs)
    except Err as failure:
        code, message = failure.value.code, failure.value.message
        # The bindings' frame holds the exception, and this cycle would hold the arguments' handles.
        failure.with_traceback(None)
    raise HostError(code, message)


class Handle(Generic[_Resource]):
    """Owns an object of the host's, and raises where using it would trap.

    The object is dropped with the last reference to this, so nothing here may be part of a cycle.
    """

    __slots__ = ("_call", "_resource", "_what")

    def __init__(self, resource: _Resource, what: str) -> None:
        self._resource: _Resource | None = resource
        self._what = what
        self._call = Instance.call

    @property
    def is_held(self) -> bool:
        return self._resource is not None

    def get(self) -> _Resource:
        if self._call != Instance.call:
            raise RuntimeError(f"this {self._what} belongs to an earlier request")
        if self._resource is None:
            raise RuntimeError(f"this {self._what} has been handed over or closed")
        return self._resource

    def take(self) -> _Resource:
        """For an import that takes ownership."""
        resource = self.get()
        self._resource = None
        return resource

    def drop(self) -> None:
        resource, self._resource = self._resource, None
        if resource is not None:
            resource.__exit__(None, None, None)
