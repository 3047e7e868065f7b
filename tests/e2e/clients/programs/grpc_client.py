"""Makes the call that its argument names, over TLS and then without."""

import os
import queue
import sys

import grpc


def unary(channel):
    answer, call = channel.unary_unary("/lab/Echo").with_call(b"sent")
    print(answer.decode(), call.code().name, dict(call.trailing_metadata())["x-note"])


def error(channel):
    call = channel.unary_unary("/lab/Fail").future(b"")
    print(call.code().name, call.details(), dict(call.trailing_metadata())["x-detail-bin"])


def lock_step(channel):
    """Each message is sent only when the one before it has come back."""
    requests = queue.Queue()
    requests.put(b"1")
    call = channel.stream_stream("/lab/Chat")(iter(requests.get, None))
    for answer in call:
        count = int(answer)
        requests.put(b"%d" % (count + 1) if count < 100 else None)
    print(count, call.code().name)


def large(channel):
    message = os.urandom(16 << 20)
    print(channel.unary_unary("/lab/Echo")(message) == message)


def compressed(channel):
    message, gzip = b"again " * 100_000, grpc.Compression.Gzip
    answer = channel.unary_unary("/lab/Compress")(message, compression=gzip)
    answers = channel.stream_stream("/lab/Chat")(iter([message] * 3), compression=gzip)
    print(answer == message, list(answers) == [message] * 3)


def cancelled(channel):
    call = channel.unary_stream("/lab/Hang")(b"")
    next(call)
    call.cancel()
    print(call.code().name, channel.unary_unary("/lab/AwaitEnd")(b"").decode())


def deadline(channel):
    # With no deadline, the server has centuries left.
    left = float(channel.unary_unary("/lab/TimeLeft")(b"", timeout=600))
    call = channel.unary_stream("/lab/Hang")(b"", timeout=0.5)
    try:
        list(call)
    except grpc.RpcError as failure:
        print(left < 1000, failure.code().name)


OPTIONS = [("grpc.max_receive_message_length", -1)]
for channel in (
    grpc.secure_channel("a.test", grpc.ssl_channel_credentials(), OPTIONS),
    grpc.insecure_channel("a.test:50051", OPTIONS),
):
    with channel:
        globals()[sys.argv[1]](channel)
