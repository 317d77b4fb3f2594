"""Which MCP and A2A requests are dispatches."""

import base64
import re
from collections.abc import Mapping
from typing import NoReturn

from .errors import Rejected, WrongMethod
from .names import wire_name
from .outline import MAX_MEMBERS, Members, read_outline

MCP_PASSES = re.compile(
    r"initialize|server/discover|ping|logging/setLevel|completion/complete|.*/list|notifications/.*"
    r"|(resources|events)/(un)?subscribe|subscriptions/listen|tasks/(get|result|update|cancel)"
)
A2A_PASSES = re.compile(
    r"GetTask|ListTasks|CancelTask|SubscribeToTask|GetExtendedAgentCard"
    r"|tasks/(get|list|cancel|resubscribe)|agent/getAuthenticatedExtendedCard"
)
# A tenant or `v1` may come first.
_FIRST = r"(/(?!tasks/)[^/]+)?"
_CARD = r"/v1/card|/agent/authenticatedExtendedCard"
A2A_PATHS = re.compile(rf"|{_CARD}|{_FIRST}/(message:(send|stream)|tasks(/.+)?|extendedAgentCard)")
A2A_PATH_PASSES = {
    "GET": re.compile(rf"{_CARD}|{_FIRST}/(tasks(/[^/]+)?|extendedAgentCard)"),
    "POST": re.compile(rf"{_FIRST}/tasks/[^/]+:(cancel|subscribe)"),
}
A2A_OWN_START = re.compile(r"(/(v1|tasks|extendedAgentCard|agent/authenticatedExtendedCard))?$|/(v1|tasks)/")
CHARSET = re.compile(r'charset\s*=\s*"?([^";,\s]*)')


async def mcp_dispatch(verb: str, headers: Mapping[str, str], body: bytes) -> str | None:
    """The capability that the request needs, or None if it passes."""
    if not body and verb != "POST":
        if verb not in ("GET", "DELETE"):
            raise WrongMethod("GET", "POST", "DELETE")
        return None
    message, all_params = await _message(headers, body)
    if "method" not in message and ("result" in message or "error" in message):
        _agree(headers, "mcp-method", None)
        return None
    method = message.get("method") or ""
    capability = _capability(method)
    _agree(headers, "mcp-method", method)
    params = _members(all_params, "name", "uri")
    if named := {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}.get(method):
        _agree(headers, "mcp-name", params.get(named))
    if method == "tools/call":
        return _capability(params.get("name"))
    return None if MCP_PASSES.fullmatch(method) else capability


async def is_a2a_dispatch(verb: str, prefix: str, rest: str, headers: Mapping[str, str], body: bytes) -> bool:
    """`rest` is the path below the endpoint, which is at `prefix`."""
    # On a route for the whole server, any first segment would pass for a tenant.
    if not prefix and not A2A_OWN_START.match(rest):
        return True
    message, _ = await _message(headers, body) if body else ({}, [])
    if "method" in message:
        if not A2A_PASSES.fullmatch(_capability(message["method"])):
            return True
        if not rest:
            return verb != "POST"
    return not (verb in A2A_PATH_PASSES and A2A_PATH_PASSES[verb].fullmatch(rest))


def _invalid(reason: str, detail: str) -> NoReturn:
    raise Rejected(400, reason, detail)


def _capability(name: object) -> str:
    return isinstance(name, str) and wire_name(name) or _invalid("invalid_rpc", "The method or tool is not a name.")


def _agree(headers: Mapping[str, str], name: str, expected: object) -> None:
    if (value := headers.get(name)) is None:
        return
    try:
        if value.startswith("=?base64?") and value.endswith("?="):
            value = base64.b64decode(value[9:-2], validate=True).decode()
        if value == expected:
            return
    except ValueError:
        pass
    _invalid("header_mismatch", f"The header {name} differs from the body.")


async def _message(headers: Mapping[str, str], body: bytes) -> tuple[dict[str, str | None], Members]:
    """Its members, and those of its `params`."""
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Rejected(415, "compressed_body", "A compressed body cannot be judged.")
    if any(name not in ("utf-8", "utf8") for name in CHARSET.findall(headers.get("content-type", "").lower())):
        raise Rejected(415, "not_utf8", "The charset must be UTF-8.")
    outline = await read_outline(body)
    return _members(outline.members, "jsonrpc", "id", "method", "params", "result", "error"), outline.params


def _members(pairs: Members, *read: str) -> dict[str, str | None]:
    """Refuses an object that the application's parser might read in another way."""
    if len(pairs) > MAX_MEMBERS:
        _invalid("invalid_json", f"An object has more than {MAX_MEMBERS} members.")
    members = dict(pairs)
    folded = {key.casefold() for key in members}
    if len(folded) < len(pairs) or any(key in folded and key not in members for key in read):
        _invalid("colliding_keys", "A key is repeated, or differs from another only in case.")
    return members
