"""The vocabulary of policy. Keys are spelled as in the configuration file and the API."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

Params = Mapping[str, object]


class Filter(TypedDict, total=False):
    """Matches a request that is in each of the lists given. With `actions`, none over HTTP."""

    hosts: Sequence[str]
    methods: Sequence[str]
    paths: Sequence[str]
    actions: Sequence[str]


Filters = Filter | Sequence[Filter]

_Narrowing = TypedDict("_Narrowing", {"match": Filters, "except": Filters}, total=False)


class _BindingOptions(_Narrowing, total=False):
    params: Params
    mode: Literal["enforce", "observe"]
    exclusive: bool


class Binding(_BindingOptions):
    """One use of a handler. `mode` is for guards, and `exclusive` for the catch-all."""

    handler: str


class Policy(TypedDict, total=False):
    deniedHosts: Sequence[str]
    tunnels: Sequence[str]
    peers: Sequence[str]
    allowedHosts: Sequence[str]
    guards: Sequence[Binding]
    outboundByHost: Mapping[str, Binding]
    outbound: Binding
    enableInternet: bool


class Grants(TypedDict, total=False):
    secrets: Sequence[str]
    reveal: Sequence[str]
    fetch: Sequence[str]
    series: Sequence[str]
    switchTo: Sequence[Binding]
