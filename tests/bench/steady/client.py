"""What the workloads share."""

import json
import os
import sys
import threading
from http.client import HTTPConnection, HTTPException

BROKEN = (OSError, HTTPException)
NO_ANSWER = "no answer"


def say(message: object) -> None:
    """In one write, so that threads do not mix their lines."""
    os.write(1, f"{json.dumps(message)}\n".encode())


def stop_signal(seconds: float) -> threading.Event:
    """Is set when standard input ends, or at the latest after `seconds`."""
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
    """The status, with the host's code if there is one: `403 no-http`."""
    if status < 400:
        return str(status)
    try:
        return f"{status} {json.loads(body)['error']['code']}"
    except (ValueError, KeyError, TypeError):
        return str(status)


def get(connection: HTTPConnection) -> str:
    """The outcome of one request. After a fault, the next one connects anew."""
    try:
        connection.request("GET", "/")
        reply = connection.getresponse()
        return outcome_of(reply.status, reply.read())
    except BROKEN as error:
        connection.close()
        return NO_ANSWER if isinstance(error, TimeoutError) else "closed"
