"""The two exceptions that mean something to the host."""

from collections.abc import Mapping


class HostError(Exception):
    """A call to the host failed. Left uncaught, it reaches the workload with its own status.

    `code` is one of an open set, such as `upstream-timeout` or `not-granted`.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Denial(Exception):
    """The host's standard refusal, which is recorded as a denial. Return it, or raise it.

    `code` is for programs: up to 64 letters, digits and hyphens. `message` is for the workload:
    say what to ask for. `status` is from 400 to 599. `reply` is a status, a content type and a body
    that the workload gets in place of the standard ones.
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
