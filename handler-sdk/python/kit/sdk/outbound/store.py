"""Durable key-value storage, private to one handler and one container.

Keys are 1 to 1,024 bytes long. A write is on disk when the call returns. A write that does not fit
raises `HostError` with the code `store-full`, and changes nothing.
"""

from wit_world.imports import store as _store

from ._body import Body
from ._runtime import Handle, call
from ._values import address_and_length, optional_unsigned, text, to_bytes, unsigned

__all__ = ["Item", "delete", "find", "get", "put", "scan", "upload"]


class Item:
    """A stored value's metadata at the time of the lookup. Valid for this call of `handle`."""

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
        """A number that changes with every write, and is never 0."""
        return self._handle.get().version()

    @property
    def written_ms(self) -> int:
        """The time of the last write, in milliseconds since the Unix epoch."""
        return self._handle.get().written_ms()

    @property
    def metadata(self) -> str:
        return self._handle.get().metadata()

    def open(self, offset: int = 0, length: int | None = None) -> Body:
        """Streams up to `length` bytes from `offset`. Reading fails if the value is replaced."""
        return Body._of(self._handle.get().read(unsigned(offset), optional_unsigned(length)))


def get(key: str) -> bytes | None:
    """Returns a value of up to 4 MiB. Use `find` for a larger one."""
    return call(_store.get, text(key))


def put(key: str, value: bytes | str) -> None:
    data = to_bytes(value)
    call(_store.put, text(key), address_and_length(data))


def find(key: str) -> Item | None:
    item = call(_store.find, text(key))
    return None if item is None else Item(item)


def delete(key: str, *, if_version: int | None = None) -> bool:
    """Deletes a key, and returns whether it existed. `if_version` works as it does in `upload`."""
    return call(_store.delete, text(key), optional_unsigned(if_version))


def scan(prefix: str = "", *, after: str = "", limit: int = 1000) -> list[Item]:
    """Lists up to `limit` items (at most 1,000) with this key prefix that sort after `after`."""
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
    """A conditional write. A `Body` is stored decoded, without being copied into Wasm memory.

    Fails with `store-conflict` unless the key has the version `if_version`, where 0 means that the
    key must not exist. Fails with `body-too-large` if the value is longer than `max_size`. `quota`
    limits the total size of this handler's keys and values. `metadata` may be up to 4,096 bytes.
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
