"""An origin for large bodies and event streams, for which nginx would need a disk or a module.

| GET /bytes/N | that many bytes of text                                   |
| POST /       | reads the body, and discards it                           |
| GET /events  | an event stream, which gets one event and stays open      |
| GET /finish  | sends each open stream a second event, and closes it      |
"""

import base64
import os
import socket
import ssl
import threading
from contextlib import suppress

from rig.origins import AUTHORIZATION, BULK_PORTS, FAST_CURVE
from rig.wire import FIRST_EVENT, LAST_EVENT, read_head

# The text is varied, because the search for the secret would skip quickly through zeros.
TEXT = memoryview(base64.b64encode(os.urandom(3 << 18)))
streams: list[socket.socket] = []


def send_head(connection: socket.socket, status: str, length: int = 0) -> None:
    head = f"HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {length}\r\n\r\n"
    connection.sendall(head.encode())


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def drop(connection: socket.socket, length: int) -> None:
    buffer = bytearray(len(TEXT))
    while length > 0:
        received = connection.recv_into(buffer)
        if not received:
            raise ConnectionError("the body was truncated")
        length -= received


def serve(connection: socket.socket, tls: ssl.SSLContext | None) -> None:
    with suppress(OSError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            connection = tls.wrap_socket(connection, server_side=True)
        while answer(connection):
            pass


def answer(connection: socket.socket) -> bool:
    """Answers a request, and returns whether another may follow."""
    head = read_head(connection)
    if head.headers.get("authorization") != AUTHORIZATION:
        send_head(connection, "403 Forbidden")
        return False
    match head.words[0], head.words[1].split("/")[1:]:
        case "GET", ["bytes", count]:
            send_head(connection, "200 OK", int(count))
            for left in range(int(count), 0, -len(TEXT)):
                connection.sendall(TEXT[:left])
        case "POST", [""]:
            drop(connection, int(head.headers["content-length"]) - len(head.rest))
            send_head(connection, "200 OK")
        case "GET", ["events"]:
            streams.append(connection)
            connection.sendall(
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
                b"transfer-encoding: chunked\r\n\r\n" + chunk(FIRST_EVENT)
            )
            return False
        case "GET", ["finish"]:
            while streams:
                with streams.pop() as stream:
                    stream.sendall(chunk(LAST_EVENT) + chunk(b""))
            send_head(connection, "200 OK")
        case _:
            send_head(connection, "404 Not Found")
    return True


def accept(listener: socket.socket, tls: ssl.SSLContext | None) -> None:
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0], tls), daemon=True).start()


def main() -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    tls.set_ecdh_curve(FAST_CURVE)
    plain = socket.create_server(("127.0.0.1", BULK_PORTS["http"]))
    threading.Thread(target=accept, args=(plain, None), daemon=True).start()
    accept(socket.create_server(("127.0.0.1", BULK_PORTS["https"])), tls)


if __name__ == "__main__":
    main()
