"""Which MCP and A2A requests are dispatches."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from .errors import Rejected, WrongMethod
from .names import wire_name

MAX_DEPTH, MAX_MEMBERS = 128, 1024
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
CHARSET = re.compile(r'charset\s*=\s*"?([^";,\s]*)')


def mcp_dispatch(verb: str, headers: Mapping[str, str], body: bytes) -> str | None:
    """The capability that the request needs, or None if it passes."""
    if not body and verb != "POST":
        if verb not in ("GET", "DELETE"):
            raise WrongMethod("GET", "POST", "DELETE")
        return None
    message = _message(headers, body)
    if "method" not in message and ("result" in message or "error" in message):
        _agree(headers, "mcp-method", None)
        return None
    method = message.get("method")
    capability = _capability(method)
    _agree(headers, "mcp-method", method)
    params = _members(message.get("params"), "name", "uri")
    if named := {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}.get(message["method"]):
        _agree(headers, "mcp-name", params.get(named))
    if method == "tools/call":
        return _capability(params.get("name"))
    return None if MCP_PASSES.fullmatch(message["method"]) else capability


def is_a2a_dispatch(verb: str, rest: str, headers: Mapping[str, str], body: bytes) -> bool:
    """`rest` is the path below the endpoint."""
    message = _message(headers, body) if body else {}
    if "method" in message:
        _capability(message["method"])
        if not A2A_PASSES.fullmatch(message["method"]):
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


def _message(headers: Mapping[str, str], body: bytes) -> dict[str, Any]:
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Rejected(415, "compressed_body", "A compressed body cannot be judged.")
    if any(name not in ("utf-8", "utf8") for name in CHARSET.findall(headers.get("content-type", "").lower())):
        raise Rejected(415, "not_utf8", "The charset must be UTF-8.")
    try:
        value = _DECODER.decode(body.decode())
    except UnicodeDecodeError:
        _invalid("not_utf8", "The body is not UTF-8.")
    except ValueError:
        _invalid("invalid_json", "The body is not one JSON object.")
    except RecursionError:
        _invalid("json_too_deep", f"The body has more than {MAX_DEPTH} levels.")
    if not isinstance(value, tuple):
        _invalid("batch" if isinstance(value, list) else "invalid_json", "Send one JSON object in each request.")
    if body.count(b"{") + body.count(b"[") > MAX_DEPTH and _is_too_deep(value):
        _invalid("json_too_deep", f"The body has more than {MAX_DEPTH} levels.")
    return _members(value, "jsonrpc", "id", "method", "params", "result", "error")


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (item if isinstance(it, list) else item[1] for it in level for item in it)
        level = [child for child in children if isinstance(child, list | tuple)]
    return bool(level)


def _members(pairs: object, *read: str) -> dict[str, Any]:
    """Refuses an object that the application's parser might read in another way."""
    if not isinstance(pairs, tuple):
        return {}
    if len(pairs) > MAX_MEMBERS:
        _invalid("invalid_json", f"An object has more than {MAX_MEMBERS} members.")
    members = dict(pairs)
    folded = {key.casefold() for key in members}
    if len(folded) < len(pairs) or any(key in folded and key not in members for key in read):
        _invalid("colliding_keys", "A key is repeated, or differs from another only in case.")
    return members


# Objects become tuples of pairs, so that repeated keys show. `int` refuses NaN and Infinity.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_int=float, parse_constant=int)
