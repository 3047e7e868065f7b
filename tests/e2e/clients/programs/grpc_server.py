"""A gRPC server whose messages are plain bytes. It answers each line of input with a port."""

import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

ended = queue.Queue()


def echo(request, context):
    context.set_trailing_metadata([("x-note", "trailing")])
    return request


def fail(_, context):
    context.set_trailing_metadata([("x-detail-bin", b"\x00\xff")])
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing: 100% é")


def compress(request, context):
    context.set_compression(grpc.Compression.Gzip)
    return request


def time_left(_, context):
    return str(context.time_remaining()).encode()


def hang(request, context):
    """Answers once, and then waits for the call to be ended from outside."""
    over = queue.Queue()
    for waiting in (over, ended):
        context.add_callback(lambda waiting=waiting: waiting.put(b"ended"))
    yield request
    over.get()


METHODS = {
    "/lab/Echo": grpc.unary_unary_rpc_method_handler(echo),
    "/lab/Fail": grpc.unary_unary_rpc_method_handler(fail),
    "/lab/Compress": grpc.unary_unary_rpc_method_handler(compress),
    "/lab/TimeLeft": grpc.unary_unary_rpc_method_handler(time_left),
    "/lab/Chat": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
    "/lab/Hang": grpc.unary_stream_rpc_method_handler(hang),
    "/lab/AwaitEnd": grpc.unary_unary_rpc_method_handler(lambda *_: ended.get()),
}
REFUSAL = grpc.stream_stream_rpc_method_handler(
    lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "refused")
)


class Guarded(grpc.GenericRpcHandler):
    def service(self, details):
        has_secret = ("authorization", "Bearer real-secret") in details.invocation_metadata
        return METHODS[details.method] if has_secret else REFUSAL


server = grpc.server(
    ThreadPoolExecutor(8), [Guarded()], options=[("grpc.max_receive_message_length", -1)]
)
identity = Path("key.pem").read_bytes(), Path("cert.pem").read_bytes()
secure = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([identity]))
plain = server.add_insecure_port("127.0.0.1:0")
server.start()
for route in sys.stdin:
    print(secure if route.endswith(":443\n") else plain)
