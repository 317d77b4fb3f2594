"""Usage: grpc_client.py SCENARIO. Calls grpc_server.py through the egress."""

import json
import os
import subprocess
import sys
from queue import SimpleQueue

import grpc

RETRY = {
    "maxAttempts": 3,
    "initialBackoff": "0.01s",
    "maxBackoff": "0.01s",
    "backoffMultiplier": 1,
    "retryableStatusCodes": ["UNAVAILABLE", "FAILED_PRECONDITION"],
}
OPTIONS = [
    ("grpc.service_config", json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": RETRY}]})),
    ("grpc.enable_http_proxy", 0),
]
channel = grpc.insecure_channel(os.environ["EGRESS_ADDRESS"], OPTIONS)


def call(kind, method, request):
    return getattr(channel, kind)(f"/demo.Echo/{method}")(request, timeout=30)


def failure(kind, method, request=b"hello"):
    try:
        list(call(kind, method, request))
    except grpc.RpcError as error:
        return error
    raise AssertionError(f"{method} succeeded")


def bump():
    subprocess.run([os.environ["EPOCHGATE"], "bump", "--config", os.environ["INGRESS_CONFIG"]], check=True)


def unary():
    assert call("unary_unary", "Say", b"hello") == b"hello"


def server_streaming():
    assert list(call("unary_stream", "Spell", b"a b c")) == [b"a", b"b", b"c"]


def bidirectional():
    requests = SimpleQueue()
    replies = call("stream_stream", "Chat", iter(requests.get, None))
    # Each message waits for the reply to the last, so buffering in either direction would hang.
    for message in b"one", b"two":
        requests.put(message)
        assert next(replies) == message
    requests.put(None)
    assert list(replies) == []


def calls():
    for check in unary, server_streaming, bidirectional:
        check()
        bump()
        check()
    for error in failure("unary_unary", "Fail"), failure("unary_stream", "FailLate"):
        assert (error.code(), error.details()) == (grpc.StatusCode.NOT_FOUND, "no such thing"), error
        assert ("shelf", "empty") in error.trailing_metadata(), error


def refusals():
    # The second request stream stays open: the refusal must not wait for its end.
    requests = SimpleQueue()
    requests.put(b"hello")
    for error in failure("unary_unary", "Pending"), failure("stream_stream", "Pending", iter(requests.get, None)):
        assert error.code() == grpc.StatusCode.FAILED_PRECONDITION, error
        assert error.details().startswith("NEGOTIATION_PENDING"), error
    requests.put(None)
    assert failure("unary_unary", "Busy").code() == grpc.StatusCode.UNAVAILABLE


with channel:
    {"calls": calls, "refusals": refusals}[sys.argv[1]]()
