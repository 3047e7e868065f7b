"""The quiet workload. For each number of seconds that it reads, it prints a sample of latencies."""

import gc
import socket
import sys
import time
from collections import Counter

from rig.client import NO_ANSWER, emit

RATE = 200
TIMEOUT = 5
REPLY_BYTES = 1024
_REQUEST = b"GET / HTTP/1.1\r\nhost: quiet.test\r\n\r\n"


class Client:
    """Uses a bare socket, because an HTTP library's own time would inflate the baseline."""

    def __init__(self) -> None:
        self.socket: socket.socket | None = None

    def get(self) -> str:
        try:
            self.socket = self.socket or socket.create_connection(("quiet.test", 80), TIMEOUT)
            outcome = self._exchange(self.socket)
        except OSError as error:
            outcome = NO_ANSWER if isinstance(error, TimeoutError) else "closed"
        if outcome != "200" and self.socket:
            self.socket.close()
            self.socket = None
        return outcome

    @staticmethod
    def _exchange(connection: socket.socket) -> str:
        connection.sendall(_REQUEST)
        reply = b""
        while chunk := connection.recv(65536):
            reply += chunk
            head, blank, body = reply.partition(b"\r\n\r\n")
            if blank and (head[9:12] != b"200" or len(body) >= REPLY_BYTES):
                return head[9:12].decode()
        return "closed"


def sample(client: Client, seconds: float) -> dict[str, object]:
    """A stall counts against every request that was due during it (coordinated omission)."""
    latencies = []
    failures: Counter[str] = Counter()
    start = free_since = time.perf_counter()
    for index in range(round(seconds * RATE)):
        due = start + index / RATE
        if free_since <= due:
            time.sleep(max(due - time.perf_counter(), 0))
            due = time.perf_counter()
        # After the deadline nothing is sent, and a late request counts with its wait so far.
        if free_since < start + seconds and (outcome := client.get()) != "200":
            failures[outcome] += 1
        free_since = time.perf_counter()
        latencies.append((free_since - due) * 1000)
    return {"ms": latencies, "failures": failures}


if __name__ == "__main__":
    gc.disable()
    kept = Client()
    for line in sys.stdin:
        emit(sample(kept, float(line)))
