"""An origin that passes each request to the checker, echoes its secret, and fails on demand."""

import socket
import ssl
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from soak.checker import Checker
from soak.protocol import EVENTS, FIRST_BYTE_SECONDS


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    checker: Checker


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def do_GET(self) -> None:
        request_id, token = (
            self.headers.get("x-request-id", ""),
            self.headers.get("x-auth-token", ""),
        )
        self.server.checker.arrived(request_id, token, self.headers.get("x-code"))
        self.rfile.read(int(self.headers.get("content-length", 0)))
        head = f"HTTP/1.1 200 OK\r\nx-request-id: {request_id}\r\nx-echo: {token}\r\n"
        echo = f"{request_id} {token}\n"
        self.close_connection = self.path in ("/reset", "/hang", "/cut")
        if self.path == "/reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif self.path == "/hang":
            self.connection.settimeout(10 * FIRST_BYTE_SECONDS)
            self.rfile.read(1)
        elif self.path in ("/stream", "/leave"):
            self._stream(head, f"data: {echo}\n")
        else:
            body = echo.ljust(1024)
            length = len(body) * (2 if self.path == "/cut" else 1)
            self._write(f"{head}content-length: {length}\r\n\r\n{body}")

    do_POST = do_GET

    def _stream(self, head: str, event: str) -> None:
        """Each event comes in two chunks, split in the middle of the secret."""
        self._write(f"{head}content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        for _ in range(EVENTS):
            for chunk in (event[:-22], event[-22:]):
                self._write(f"{len(chunk):x}\r\n{chunk}\r\n")
                time.sleep(0.05)
        self._write("0\r\n\r\n")

    def _write(self, text: str) -> None:
        self.wfile.write(text.encode())


@contextmanager
def serve_origin(checker: Checker, port: int, is_tls: bool) -> Iterator[None]:
    with _Server(("127.0.0.1", port), _Handler) as server:
        server.checker = checker
        if is_tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain("cert.pem", "key.pem")
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
