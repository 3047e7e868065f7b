"""Calls to the WIT imports, and the handles that they return."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Generic, ParamSpec, TypeVar

from componentize_py_types import Err

from ._errors import HostError

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Resource = TypeVar("_Resource", bound=AbstractContextManager[object])


class Instance:
    """The state of this Wasm instance."""

    is_started = False
    """False at build time, when the module is imported and there is no server to call."""
    call = 0
    """The sequence number of the current call of `handle`."""
    is_handling = False
    has_responded = False


def call(function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Calls an import that can fail, or that is valid only while a request is being handled."""
    if not Instance.is_handling:
        raise RuntimeError("this function can only be called while `handle` runs")
    return call_anytime(function, *args, **kwargs)


def call_anytime(function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    try:
        return function(*args, **kwargs)
    except Err as failure:
        code, message = failure.value.code, failure.value.message
        # Break the cycle between the exception and the bindings' frame, which would keep the
        # arguments' handles alive.
        failure.with_traceback(None)
    raise HostError(code, message)


class Handle(Generic[_Resource]):
    """Owns a WIT resource, and raises an exception where using the resource would trap.

    The resource is dropped with the last reference to this object, so it must never be part of a
    reference cycle.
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
            raise RuntimeError(f"this {self._what} has already been sent, moved or closed")
        return self._resource

    def take(self) -> _Resource:
        """Gives up the resource, for an import that takes ownership of it."""
        resource = self.get()
        self._resource = None
        return resource

    def drop(self) -> None:
        resource, self._resource = self._resource, None
        if resource is not None:
            resource.__exit__(None, None, None)
