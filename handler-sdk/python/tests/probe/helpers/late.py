from typing import NoReturn

WORD = "late"


def fail() -> NoReturn:
    raise LookupError("a private reason")
