"""Durable storage that is this handler's alone, for this container alone.

A key has 1 to 1,024 bytes. A write is on disk when it returns. One that does not fit raises
`HostError` with the code `store-full`, and changes nothing.
"""

from wit_world.imports import store as _store

from ._body import Body
from ._host import Handle, call
from ._values import lend, optional_unsigned, text, to_bytes, unsigned

__all__ = ["Item", "delete", "find", "get", "put", "scan", "upload"]


class Item:
    """A value as it was when it was found. It is good for this call of `handle`."""

    def __init__(self, resource: _store.Item) -> None:
        self._handle = Handle(resource, "item")

    @property
    def key(self) -> str:
        return self._handle.get().key()

    @property
    def size(self) -> int:
        return self._handle.get().size()

    @property
    def version(self) -> int:
        """Differs after each write, and is never 0."""
        return self._handle.get().version()

    @property
    def written_ms(self) -> int:
        """In milliseconds since 1970."""
        return self._handle.get().written_ms()

    @property
    def metadata(self) -> str:
        return self._handle.get().metadata()

    def open(self, offset: int = 0, length: int | None = None) -> Body:
        """Up to `length` bytes from `offset` on. The body breaks off if the value is replaced."""
        return Body._of(self._handle.get().read(unsigned(offset), optional_unsigned(length)))


def get(key: str) -> bytes | None:
    """A value of up to 4 MiB. Read a longer one through `find`."""
    return call(_store.get, text(key))


def put(key: str, value: bytes | str) -> None:
    data = to_bytes(value)
    call(_store.put, text(key), lend(data))


def find(key: str) -> Item | None:
    item = call(_store.find, text(key))
    return None if item is None else Item(item)


def delete(key: str, *, if_version: int | None = None) -> bool:
    """Says whether there was a value. `if_version` is as in `upload`."""
    return call(_store.delete, text(key), optional_unsigned(if_version))


def scan(prefix: str = "", *, after: str = "", limit: int = 1000) -> list[Item]:
    """The first `limit` keys, and at most 1,000, that start with `prefix` and follow `after`."""
    items = call(_store.scan, text(prefix), text(after), unsigned(limit, 32))
    return [Item(item) for item in items]


def upload(
    key: str,
    body: Body | bytes | str,
    *,
    metadata: str = "",
    if_version: int | None = None,
    max_size: int | None = None,
    quota: int | None = None,
) -> Item:
    """A write with conditions. A `Body` is stored decoded, and does not enter Wasm.

    It fails with `store-conflict` unless the key has the version `if_version`, or with 0, no value,
    and with `body-too-large` past `max_size`. `quota` bounds all of this handler's keys and values
    together. `metadata` has up to 4,096 bytes.
    """
    write = call(_store.Upload, text(key))
    write.metadata(text(metadata))
    if if_version is not None:
        write.if_version(unsigned(if_version))
    if max_size is not None:
        write.max_size(unsigned(max_size))
    if quota is not None:
        write.quota(unsigned(quota))
    content = body if isinstance(body, Body) else Body(body)
    return Item(call(_store.Upload.finish, write, content._take()))
