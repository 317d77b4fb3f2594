"""Calls a2a_server.py over gRPC with the A2A SDK. It knows only the card's URL at the egress."""

import asyncio
import os
import subprocess
from uuid import uuid4

import grpc
import httpx
from a2a import types
from a2a.client import ClientCallContext, ClientConfig, ClientFactory
from a2a.utils import errors

EGRESS = os.environ["EGRESS_ADDRESS"]
State, Code = types.TaskState, grpc.StatusCode


def dial(target):
    assert target == EGRESS, f"the card leads past the gates, to {target}"
    return grpc.aio.insecure_channel(target, [("grpc.enable_http_proxy", 0)])


def send(client, text, **options):
    message = types.Message(message_id=str(uuid4()), role="ROLE_USER", parts=[types.Part(text=text)])
    return client.send_message(types.SendMessageRequest(message=message), **options)


async def collect(events):
    return [event async for event in events]


async def fails(call, code, kind=errors.A2AError):
    try:
        result = await call
    except kind as error:
        assert error.__cause__.code() == code, error.__cause__
        return str(error)
    raise AssertionError(f"no {code}, but {result}")


async def messages(plain, streaming):
    [reply] = await collect(send(plain, "hello"))
    task = reply.task
    assert (task.status.state, task.artifacts[0].parts[0].text) == (State.TASK_STATE_COMPLETED, "hello"), task
    assert await plain.get_task(types.GetTaskRequest(id=task.id)) == task
    assert [listed.id for listed in (await plain.list_tasks(types.ListTasksRequest())).tasks] == [task.id]

    bump = [os.environ["EPOCHGATE"], "bump", "--config", os.environ["INGRESS_CONFIG"]]
    await asyncio.to_thread(subprocess.run, bump, check=True)
    kinds = [event.WhichOneof("payload") for event in await collect(send(streaming, "again"))]
    assert kinds == ["task", "status_update", "artifact_update", "status_update"], kinds
    return task.id


async def push_settings(client, task):
    # The server has no sender, so nothing is ever posted to this URL.
    config = types.TaskPushNotificationConfig(task_id=task, id="hook", url="http://127.0.0.1/unvisited")
    listing = types.ListTaskPushNotificationConfigsRequest(task_id=task)
    named = {"task_id": task, "id": "hook"}
    assert await client.create_task_push_notification_config(config) == config
    assert await client.get_task_push_notification_config(types.GetTaskPushNotificationConfigRequest(**named)) == config
    assert list((await client.list_task_push_notification_configs(listing)).configs) == [config]
    await client.delete_task_push_notification_config(types.DeleteTaskPushNotificationConfigRequest(**named))
    assert not (await client.list_task_push_notification_configs(listing)).configs


async def long_task(client):
    # This task never ends by itself, so its first events show that streams are not buffered.
    stream = send(client, "wait")
    task = (await anext(stream)).task.id
    subscription = client.subscribe(types.SubscribeToTaskRequest(id=task))
    assert (await anext(subscription)).task.id == task
    await push_settings(client, task)
    assert (await client.cancel_task(types.CancelTaskRequest(id=task))).status.state == State.TASK_STATE_CANCELED
    for events in stream, subscription:
        assert (await collect(events))[-1].status_update.status.state == State.TASK_STATE_CANCELED


async def statuses(plain, streaming, finished):
    await fails(plain.get_task(types.GetTaskRequest(id="none")), Code.NOT_FOUND, errors.TaskNotFoundError)
    subscription = streaming.subscribe(types.SubscribeToTaskRequest(id="none"))
    await fails(collect(subscription), Code.NOT_FOUND, errors.TaskNotFoundError)
    cancel = plain.cancel_task(types.CancelTaskRequest(id=finished))
    await fails(cancel, Code.FAILED_PRECONDITION, errors.TaskNotCancelableError)
    listing = plain.list_tasks(types.ListTasksRequest(page_size=-1))
    await fails(listing, Code.INVALID_ARGUMENT, errors.InvalidParamsError)


async def refusals(*clients):
    held = ClientCallContext(service_parameters={"federation-capability": "held"})
    for client in clients:
        assert "NEGOTIATION_PENDING" in await fails(collect(send(client, "no", context=held)), Code.FAILED_PRECONDITION)


async def extended_card(client):
    card = await client.get_extended_agent_card(types.GetExtendedAgentCardRequest())
    urls = [interface.url for interface in card.supported_interfaces]
    assert urls == [f"http://{EGRESS}/org-b/rpc", f"http://{EGRESS}/org-b/rest", EGRESS], urls
    assert card.skills[0].id == "echo", card


async def main():
    async with httpx.AsyncClient(timeout=30, trust_env=False) as http:
        config = {"supported_protocol_bindings": ["GRPC"], "grpc_channel_factory": dial, "httpx_client": http}
        factories = [ClientFactory(ClientConfig(streaming=streaming, **config)) for streaming in (False, True)]
        plain, streaming = [await factory.create_from_url(f"http://{EGRESS}/org-b") for factory in factories]
        finished = await messages(plain, streaming)
        await long_task(streaming)
        await statuses(plain, streaming, finished)
        await refusals(plain, streaming)
        await extended_card(plain)


asyncio.run(main())
