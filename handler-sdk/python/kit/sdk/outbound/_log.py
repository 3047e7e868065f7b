"""Sends `logging` records and tracebacks to the operator's log."""

import logging
import re
import traceback

from wit_world.imports import invocation

from ._runtime import Instance
from ._values import printable

_LEVELS = ((logging.ERROR, "error"), (logging.WARNING, "warn"), (logging.INFO, "info"))
# The server logs at most 256 lines per call. The end of a traceback is the most useful part.
_TRACEBACK_LINES = 100
_SDK = __file__.rpartition("/")[0] + "/"


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = next((name for least, name in _LEVELS if record.levelno >= least), "debug")
        try:
            write(level, self.format(record))
        except Exception:
            self.handleError(record)


def write(level: str, message: str) -> None:
    if Instance.is_started:
        for line in printable(message).splitlines():
            invocation.log(level, line)


def describe(error: BaseException) -> str:
    """Formats a traceback of the author's frames, with paths relative to the entry's folder."""
    lines = re.sub(r'File "/\d+/', 'File "', format_error(error)).splitlines()
    return "\n".join(lines[-_TRACEBACK_LINES:])


def format_error(error: BaseException) -> str:
    """Formats a traceback without the frames of the SDK, the bindings and `import`."""
    report = traceback.TracebackException.from_exception(error)
    waiting = [report]
    while waiting:
        part = waiting.pop()
        hidden = (_SDK, "/world/", "<frozen importlib")
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(hidden)]
        waiting += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    return "".join(report.format())
