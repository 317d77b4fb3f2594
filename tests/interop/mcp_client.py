"""Prints what an MCP client sees, on either major version of the Python SDK. mcp_client.mjs does the same."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import mcp
from mcp import types
from mcp.client.streamable_http import streamable_http_client

LEGACY = version("mcp").startswith("1.")
RpcError = mcp.McpError if LEGACY else mcp.MCPError


@asynccontextmanager
async def connect(url):
    if LEGACY:
        async with (
            streamable_http_client(url) as (read, write, _),
            mcp.ClientSession(read, write) as client,
        ):
            yield client, (await client.initialize()).protocolVersion
    else:
        async with mcp.Client(url) as client:
            yield client, client.protocol_version


async def call(client, tool, **options):
    try:
        result = await client.call_tool(tool, {}, **options)
    except RpcError as error:
        return {"code": error.error.code, "message": error.error.message}
    text = result.content[0].text
    return {"isError": text} if result.model_dump(by_alias=True)["isError"] else text


async def start(client, tool):
    """Returns the running call and the message of its first progress notification."""
    messages = asyncio.Queue()

    async def on_progress(_progress, _total, message):
        messages.put_nowait(message)

    running = asyncio.create_task(call(client, tool, progress_callback=on_progress))
    return running, await messages.get()


async def cancel(client, running, request_id):
    running.cancel()
    # Version 1 leaves it to its caller to tell the server.
    if LEGACY:
        params = types.CancelledNotificationParams(requestId=int(request_id))
        notification = types.CancelledNotification(params=params)
        await client.send_notification(types.ClientNotification(notification))


async def bump():
    arguments = ["bump", "--config", os.environ["INGRESS_CONFIG"]]
    process = await asyncio.create_subprocess_exec(
        os.environ["EPOCHGATE"], *arguments, stdout=sys.stderr
    )
    assert await process.wait() == 0


async def main():
    url = f"http://{os.environ['EGRESS_ADDRESS']}/org-b/mcp"
    async with connect(url) as (client, protocol):
        seen = {"protocol": protocol}
        seen["tools"] = sorted(tool.name for tool in (await client.list_tools()).tools)
        seen["plain"] = await call(client, "greet")

        running, seen["progress"] = await start(client, "stream")
        await bump()
        seen["after_bump"] = await call(client, "greet")
        await call(client, "release")
        seen["stream"] = await running

        running, request_id = await start(client, "hang")
        await bump()
        seen["pending"] = await call(client, "held")
        await cancel(client, running, request_id)
        seen["cancel"] = await call(client, "await_cancel")
        seen["after_pending"] = await call(client, "greet")
    print(json.dumps(seen))


asyncio.run(main())
