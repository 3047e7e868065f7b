"""A view of a message's headers, which are stored in the server."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import TypeAlias

from wit_world.imports import http

from ._runtime import Handle, call
from ._values import from_bytes, text, to_bytes

HeaderItems: TypeAlias = Mapping[str, str] | Iterable[tuple[str, str]]


class Headers(MutableMapping[str, str]):
    """A live, case-insensitive mapping of headers. Repeated values are joined with `, `.

    The server manages `host` and the hop-by-hop headers, so they are not listed and cannot be set.
    Values are decoded as UTF-8, and other bytes are preserved with `surrogateescape`.
    """

    def __init__(self, message: Handle[http.Request] | Handle[http.Response]) -> None:
        self._message = message

    def get_all(self, name: str) -> list[str]:
        """Returns every value of one header."""
        return [from_bytes(value) for value in self._message.get().header(text(name))]

    def add(self, name: str, value: str) -> None:
        """Adds a value without replacing the header's existing values."""
        call(self._message.get().append_header, text(name), to_bytes(value))

    def multi_items(self) -> list[tuple[str, str]]:
        """Returns every name and value in order, with repeated headers as separate items."""
        return decode(self._message.get().headers())

    def __getitem__(self, name: str) -> str:
        values = self.get_all(name)
        if not values:
            raise KeyError(name)
        return ", ".join(values)

    def __setitem__(self, name: str, value: str) -> None:
        call(self._message.get().set_header, text(name), to_bytes(value))

    def __delitem__(self, name: str) -> None:
        if not self.get_all(name):
            raise KeyError(name)
        self._message.get().remove_header(name)

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for name, _ in self._message.get().headers()})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Headers({self.multi_items()})"


def pairs(headers: HeaderItems) -> Iterable[tuple[str, str]]:
    if isinstance(headers, Headers):
        return headers.multi_items()
    return headers.items() if isinstance(headers, Mapping) else headers


def decode(headers: list[tuple[str, bytes]]) -> list[tuple[str, str]]:
    return [(name, from_bytes(value)) for name, value in headers]
