"""The origin for every host. It returns the recorded responses, and notes what arrives."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cases import Step


class Origin(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Answer)
        # Both are keyed by the request's `x-step` header.
        self.expected: dict[str, Step] = {}
        self.arrived: set[str] = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Answer(BaseHTTPRequestHandler):
    server: Origin
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    disable_nagle_algorithm = True

    def answer(self) -> None:
        name = self.headers["x-step"]
        step = self.server.expected[name]
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        received = (self.command, self.headers["host"], self.path, body)
        if received != (step.method, step.host, step.target, step.body):
            self.send_error(500, "The request was changed in transit")
            return
        self.server.arrived.add(name)
        self.send_response_only(step.status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(step.response)))
        self.end_headers()
        self.wfile.write(step.response)

    do_GET = do_POST = do_DELETE = answer
