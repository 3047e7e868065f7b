"""Makes a core module larger, with code that is as hard to compile as its own."""

_FUNCTIONS, _CODE = 3, 10


def _read_number(data: bytes, at: int) -> tuple[int, int]:
    """An unsigned LEB128, and the offset after it."""
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def _number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _number(value >> 7)


def repeat_functions(module: bytes, times: int) -> bytes:
    """The copies come after the originals, so every index stays valid."""
    parts, at = [module[:8]], 8
    while at < len(module):
        kind = module[at]
        length, start = _read_number(module, at + 1)
        at = start + length
        section = module[start:at]
        if kind in (_FUNCTIONS, _CODE):
            count, first = _read_number(section, 0)
            section = _number(count * times) + section[first:] * times
        parts += [bytes([kind]), _number(len(section)), section]
    return b"".join(parts)
