"""Takes the interpreter's DWARF out of a component, of which it is about half."""

_PREAMBLE = 8
_CORE_MODULE = b"\0asm\1\0\0\0"
_CUSTOM_SECTION = 0
# In a component, the sections that hold a core module and another component.
_NESTING_SECTIONS = (1, 4)


def without_debug_info(wasm: bytes) -> bytes:
    """Keeps the name sections, by which the host describes a trap."""
    kept = [wasm[:_PREAMBLE]]
    position = _PREAMBLE
    while position < len(wasm):
        kind = wasm[position]
        size, start = _read_number(wasm, position + 1)
        position = start + size
        section = wasm[start:position]
        if kind == _CUSTOM_SECTION and section.startswith(b".debug_", _read_number(section, 0)[1]):
            continue
        if kind in _NESTING_SECTIONS and not wasm.startswith(_CORE_MODULE):
            section = without_debug_info(section)
        kept += [bytes([kind]), _write_number(len(section)), section]
    return b"".join(kept)


def _read_number(wasm: bytes, start: int) -> tuple[int, int]:
    """A number in LEB128, and where it ends."""
    number, end = 0, start
    while True:
        number |= (wasm[end] & 0x7F) << 7 * (end - start)
        end += 1
        if wasm[end - 1] < 0x80:
            return number, end


def _write_number(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _write_number(number >> 7)
