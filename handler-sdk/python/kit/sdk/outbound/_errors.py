"""The two exceptions that the SDK converts into responses."""

from collections.abc import Mapping


class HostError(Exception):
    """A call to the server failed. If it is uncaught, the workload gets the error's status.

    `code` identifies the error, such as `upstream-timeout` or `not-granted`. New codes may be
    added.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Denial(Exception):
    """A denied request. Return it or raise it.

    `code` is for programs: up to 64 letters, digits and hyphens. `message` is shown to the
    workload, so say what was denied and what to do next. `status` is from 400 to 599. `reply` is a
    status, a content type and a body that replace the standard JSON response.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        status: int = 403,
        headers: Mapping[str, str] | None = None,
        reply: tuple[int, str, bytes | str] | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.status = status
        self.headers = dict(headers or {})
        self.reply = reply

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"
