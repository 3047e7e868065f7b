from outbound import Action, Request


def handle(request: Request) -> Action:
    """Return the request to forward it, a Response to respond, or a Denial to deny it."""
    return request
