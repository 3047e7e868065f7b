from outbound import Action, Request


def handle(request: Request) -> Action:
    request.inject_header("SECRET", "x-auth-token")
    return request
