"""The official `a2a` or `mcp` server behind the installed Python fence, under two uvicorn workers.

It runs in a folder with the keys. Each piece of work adds a line to `ran`: its text, its epoch, and the worker.
"""

import multiprocessing
import os
import socket
import sys
import threading
from pathlib import Path

import epochgate_fence
import uvicorn
from epochgate_fence import Caller, Capability, Fence, Route


def record(text, headers):
    with open("ran", "a") as file:
        file.write(f"{text} {headers['federation-epoch']} {os.getpid()}\n")


def mcp_app():
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("org-b", log_level="WARNING")

    @server.tool()
    async def work(text: str, ctx: Context) -> str:
        record(text, ctx.request_context.request.headers)
        return text

    return server.streamable_http_app(stateless_http=True), Route("/mcp", protocol="mcp")


def a2a_app():
    from a2a import types
    from a2a.helpers import new_text_message
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
    from a2a.server.tasks import InMemoryTaskStore
    from starlette.applications import Starlette

    class Work(AgentExecutor):
        async def execute(self, context, event_queue):
            record(context.get_user_input(), context.call_context.state["headers"])
            await event_queue.enqueue_event(new_text_message(context.get_user_input()))

        async def cancel(self, context, event_queue):
            raise NotImplementedError

    interface = types.AgentInterface(protocol_binding="JSONRPC", url="/a2a", protocol_version="1.0")
    card = types.AgentCard(
        name="work",
        description="Works",
        version="1",
        capabilities=types.AgentCapabilities(streaming=False),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[types.AgentSkill(id="work", name="work", description="Works", tags=["text"])],
        supported_interfaces=[interface],
    )
    handler = DefaultRequestHandler(Work(), InMemoryTaskStore(), card)
    app = Starlette(
        routes=create_agent_card_routes(card) + create_jsonrpc_routes(handler, "/a2a", enable_v0_3_compat=True)
    )
    return app, Route("/a2a", protocol="a2a", capability="work")


def exit_with_parent():
    multiprocessing.parent_process().join()
    os._exit(0)


def worker():
    # The test kills only the supervisor.
    threading.Thread(target=exit_with_parent, daemon=True).start()
    app, route = {"a2a": a2a_app, "mcp": mcp_app}[sys.argv[1]]()
    return Fence(
        app,
        org="org-b",
        signing_key="org-b.key",
        store="epoch.db",
        callers={"org-a": Caller("org-a.jwks.json")},
        capabilities={"work": Capability(["org-a"]), "held": Capability(["org-a"], "PENDING"), "shut": Capability([])},
        routes=[route, Route("/held", capability="held"), Route("/shut", capability="shut")],
    )


if __name__ == "__main__":
    assert Path(epochgate_fence.__file__).is_relative_to(sys.prefix), "the package must come from its wheel"
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    options = {"workers": 2, "timeout_worker_healthcheck": 60, "log_level": "warning"}
    uvicorn.run("fenced_server:worker", factory=True, fd=listener.fileno(), **options)
