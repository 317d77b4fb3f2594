"""Usage: a2a_client.py BINDING SCENARIO. Calls a2a_server.py through the egress with the installed A2A SDK."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from uuid import uuid4

import httpx
from a2a import types
from a2a.client import A2AClientError, ClientConfig, ClientFactory

BINDING, SCENARIO = sys.argv[1:]
URL = f"http://{os.environ['EGRESS_ADDRESS']}/org-b"
CONFIG = Path(os.environ["INGRESS_CONFIG"])
PENDING = "NEGOTIATION_PENDING"


class Current:
    """The calls whose spelling differs between versions. Each gives its result as text."""

    async def connect(self, **config):
        factory = ClientFactory(ClientConfig(supported_protocol_bindings=[BINDING], **config))
        self.client = await factory.create_from_url(URL)
        return self

    async def events(self, text):
        message = types.Message(message_id=str(uuid4()), role="ROLE_USER", parts=[types.Part(text=text)])
        async for event in self.client.send_message(types.SendMessageRequest(message=message)):
            yield event.task.id, str(event)

    async def get(self, task):
        return str(await self.client.get_task(types.GetTaskRequest(id=task)))

    async def cancel(self, task):
        return str(await self.client.cancel_task(types.CancelTaskRequest(id=task)))

    def subscribe(self, task):
        return self.client.subscribe(types.SubscribeToTaskRequest(id=task))

    async def extended_card(self):
        return str(await self.client.get_extended_agent_card(types.GetExtendedAgentCardRequest()))


class Legacy:
    async def connect(self, **config):
        self.client = await ClientFactory.connect(URL, ClientConfig(supported_transports=[BINDING], **config))
        return self

    async def events(self, text):
        message = types.Message(message_id=str(uuid4()), role="user", parts=[types.TextPart(text=text)])
        async for task, _ in self.client.send_message(message):
            yield task.id, task.model_dump_json()

    async def get(self, task):
        return (await self.client.get_task(types.TaskQueryParams(id=task))).model_dump_json()

    async def cancel(self, task):
        return (await self.client.cancel_task(types.TaskIdParams(id=task))).model_dump_json()

    def subscribe(self, task):
        return self.client.resubscribe(types.TaskIdParams(id=task))

    async def extended_card(self):
        return (await self.client.get_card()).model_dump_json()


def expect(text, *words):
    assert all(word.lower() in text.lower() for word in words), f"{words} not in {text}"


async def send(agent, text="hello"):
    """All that the caller sees: the events, or the error."""
    try:
        return "".join([event async for _, event in agent.events(text)])
    except A2AClientError as error:
        return f"raised {error}"


async def set_state(agent, state, awaited):
    draft = CONFIG.with_suffix(".draft")
    draft.write_text(re.sub(r'(?m)^state = ".*"$', f'state = "{state}"', CONFIG.read_text()))
    draft.replace(CONFIG)
    deadline = time.monotonic() + 30
    while awaited.lower() not in (seen := await send(agent)).lower():
        assert time.monotonic() < deadline, seen
        await asyncio.sleep(0.1)


async def errors(plain, streaming):
    for agent in plain, streaming:
        expect(await send(agent, "before"), "completed", "before")
        bump = [os.environ["EPOCHGATE"], "bump", "--config", CONFIG]
        await asyncio.to_thread(subprocess.run, bump, check=True)
        expect(await send(agent, "after"), "completed", "after")

    # This task never ends by itself, so its first event shows that streams are not buffered.
    stream = streaming.events("wait")
    task, _ = await anext(stream)
    await set_state(plain, "PENDING", PENDING)
    for agent in plain, streaming:
        expect(await send(agent), "raised", PENDING)
    card = await plain.extended_card()
    assert set(re.findall(r'http://[^"]+', card)) == {f"{URL}/rpc", f"{URL}/rest"}, card
    expect(await plain.get(task), "working")
    expect(await plain.cancel(task), "canceled")
    await stream.aclose()

    await set_state(plain, "CONVERGED", "completed")
    expect(await send(streaming), "completed")


async def results(*agents):
    for agent in agents:
        seen = await send(agent)
        expect(seen, "rejected", PENDING)
        assert not seen.startswith("raised"), seen


async def refusals(plain, streaming):
    try:
        subscription = str([event async for event in streaming.subscribe("any")])
    except A2AClientError as error:
        subscription = f"raised {error}"
    print(json.dumps({"message": await send(plain), "stream": await send(streaming), "subscription": subscription}))


async def main():
    requested = []

    async def record(request):
        requested.append(str(request.url))

    sdk = Legacy if version("a2a-sdk").startswith("0.") else Current
    async with httpx.AsyncClient(timeout=30, trust_env=False, event_hooks={"request": [record]}) as http:
        agents = [await sdk().connect(streaming=streaming, httpx_client=http) for streaming in (False, True)]
        await {"errors": errors, "results": results, "refusals": refusals}[SCENARIO](*agents)
    assert all(url.startswith(f"{URL}/") for url in requested), requested
    assert requested[-1].startswith(URL + {"JSONRPC": "/rpc", "HTTP+JSON": "/rest"}[BINDING]), requested


asyncio.run(main())
