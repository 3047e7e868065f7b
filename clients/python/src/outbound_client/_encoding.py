"""Converts between Python values and the API's JSON."""

import json
from collections.abc import Mapping, Sequence, Set
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from ._error import OutboundError, invalid


def without_none(**values: object) -> dict[str, object]:
    """Returns the arguments that are not None."""
    return {key: value for key, value in values.items() if value is not None}


def encode(body: object) -> bytes:
    try:
        return json.dumps(body, default=_to_json_value, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise invalid(f"cannot encode as JSON: {error}") from None


def query_string(query: Mapping[str, object]) -> str:
    """Returns the query with a leading `?`, or an empty string. Lists are joined with commas."""
    pairs = {key: _query_text(value) for key, value in query.items() if value is not None}
    return "?" + urlencode(pairs, quote_via=quote) if pairs else ""


def decode(status: int, reply: bytes) -> object:
    if status == 204:
        return None
    try:
        value = json.loads(reply)
    except ValueError:
        value = None
    match value:
        case dict() if 200 <= status < 300:
            return _Reply(value)
        case {"error": {"code": str(code), "message": str(message)}}:
            raise OutboundError(status, code, message)
    raise bad_reply(status)


def conceal(reply: object, key: str) -> None:
    """Hides another key from a response's repr."""
    if isinstance(reply, _Reply):
        reply.concealed += (key,)


def bad_reply(status: int) -> OutboundError:
    return OutboundError(status, "bad-reply", f"the {status} response is not from the control API")


def _query_text(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Sequence | Set) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)


def _to_json_value(value: object) -> object:
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ValueError("a datetime needs a time zone")
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | Set) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise TypeError(f"unsupported type {type(value).__name__}")


class _Reply(dict[str, Any]):
    """A dict that hides credentials from its repr. They can still be read and serialized."""

    concealed: tuple[str, ...] = ("token", "proxyUrl")

    def __repr__(self) -> str:
        hidden = {key: "<hidden>" for key in self.concealed if self.get(key)}
        return repr({**self, **hidden})
