"""Provides `NotRequired` on Python 3.10 without a dependency on typing_extensions."""

import sys
from typing import TYPE_CHECKING

if sys.version_info >= (3, 11):
    from typing import NotRequired
elif TYPE_CHECKING:
    # Type checkers bundle this module.
    from typing_extensions import NotRequired
else:

    class NotRequired:
        def __class_getitem__(cls, item: object) -> object:
            return item


__all__ = ["NotRequired"]
