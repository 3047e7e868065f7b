"""Helpers for the programs that run inside a container."""

import json
import os
import sys
import threading
from http.client import HTTPConnection, HTTPException

NETWORK_ERRORS = (OSError, HTTPException)
NO_ANSWER = "no answer"


def emit(message: object) -> None:
    """Prints a line of JSON in one write, so that the lines of different threads do not mix."""
    os.write(1, f"{json.dumps(message)}\n".encode())


def stop_signal(seconds: float) -> threading.Event:
    """Returns an event that is set when standard input is closed, or after `seconds`."""
    stop = threading.Event()

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            pass
        stop.set()

    for thread in (threading.Thread(target=watch), threading.Timer(seconds, stop.set)):
        thread.daemon = True
        thread.start()
    return stop


def outcome_of(status: int, body: bytes) -> str:
    """The status, with outbound's error code if there is one: `403 no-http`."""
    if status < 400:
        return str(status)
    try:
        return f"{status} {json.loads(body)['error']['code']}"
    except (ValueError, KeyError, TypeError):
        return str(status)


def get(connection: HTTPConnection) -> str:
    """The outcome of one request. After a network error, the next request reconnects."""
    try:
        connection.request("GET", "/")
        reply = connection.getresponse()
        return outcome_of(reply.status, reply.read())
    except NETWORK_ERRORS as error:
        connection.close()
        return NO_ANSWER if isinstance(error, TimeoutError) else "closed"
