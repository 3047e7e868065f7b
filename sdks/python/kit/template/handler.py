from outbound import Action, Request


def handle(request: Request) -> Action:
    """Returns the request to forward it, a Response to answer it, or a Denial to refuse it."""
    return request
