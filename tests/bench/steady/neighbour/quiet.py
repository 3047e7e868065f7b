"""The quiet workload. For each number of seconds that it reads, it says a sample of latencies."""

import gc
import socket
import sys
import time
from collections import Counter

from steady.client import NO_ANSWER, say

RATE = 200
PATIENCE = 5
REPLY_BYTES = 1024
_REQUEST = b"GET / HTTP/1.1\r\nhost: quiet.test\r\n\r\n"


class Client:
    """Bare sockets, as the time of an HTTP library would pad the usual latency."""

    def __init__(self) -> None:
        self.socket: socket.socket | None = None

    def get(self) -> str:
        try:
            self.socket = self.socket or socket.create_connection(("quiet.test", 80), PATIENCE)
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
    """A stall counts against each request that fell due in it, and not only the one it held."""
    latencies = []
    failures: Counter[str] = Counter()
    start = free_since = time.perf_counter()
    for index in range(round(seconds * RATE)):
        due = start + index / RATE
        if free_since <= due:
            time.sleep(max(due - time.perf_counter(), 0))
            due = time.perf_counter()
        # Past the end nothing is sent, and a request counts with what it has waited so far.
        if free_since < start + seconds and (outcome := client.get()) != "200":
            failures[outcome] += 1
        free_since = time.perf_counter()
        latencies.append((free_since - due) * 1000)
    return {"ms": latencies, "failures": failures}


if __name__ == "__main__":
    gc.disable()
    kept = Client()
    for line in sys.stdin:
        say(sample(kept, float(line)))
