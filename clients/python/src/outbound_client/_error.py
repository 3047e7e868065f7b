"""The one error that the client raises."""


class OutboundError(Exception):
    """A call that failed.

    `status` is the HTTP status, or None if there was no reply. After a 4xx nothing has changed;
    with no reply, a change may have been made. `code` is one of the host's, or `connection-failed`,
    `timeout` or `bad-reply`.
    """

    def __init__(self, status: int | None, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def invalid(message: str) -> OutboundError:
    """A mistake that is caught before anything is sent."""
    return OutboundError(None, "invalid", message)
