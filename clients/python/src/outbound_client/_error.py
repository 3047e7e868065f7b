"""The only exception that the client raises."""


class OutboundError(Exception):
    """A failed call.

    `status` is the HTTP status, or None if there was no response. After a 4xx status, nothing has
    changed. If there was no response, the change may or may not have been applied. `code` is one of
    the server's error codes, or `connection-failed`, `timeout` or `bad-reply`.
    """

    def __init__(self, status: int | None, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def invalid(message: str) -> OutboundError:
    """Returns the error for an invalid argument that is detected before anything is sent."""
    return OutboundError(None, "invalid", message)
