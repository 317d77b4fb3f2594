"""A gRPC service whose messages are plain bytes."""

from concurrent.futures import ThreadPoolExecutor

import grpc


def fail(request, context):
    context.set_trailing_metadata([("shelf", "empty")])
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


def fail_late(request, context):
    yield request
    fail(request, context)


methods = {
    "Say": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
    "Spell": grpc.unary_stream_rpc_method_handler(lambda request, _: iter(request.split())),
    "Chat": grpc.stream_stream_rpc_method_handler(lambda requests, _: (request for request in requests)),
    "Fail": grpc.unary_unary_rpc_method_handler(fail),
    "FailLate": grpc.unary_stream_rpc_method_handler(fail_late),
    "Busy": grpc.unary_unary_rpc_method_handler(lambda _, context: context.abort(grpc.StatusCode.UNAVAILABLE, "busy")),
}
server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("demo.Echo", methods)])
port = server.add_insecure_port("127.0.0.1:0")
server.start()
print(port, flush=True)
server.wait_for_termination()
