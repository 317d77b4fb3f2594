"""One request and its response, in ASGI's terms."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .errors import Rejected
from .forwarded import Header, TrustedProxies

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

READ_TIMEOUT, DRAIN_TIMEOUT = 60.0, 5.0
# Some frameworks take these for the request's true path or method, which the fence would then not have judged.
PATH_OVERRIDES = frozenset({b"x-original-url", b"x-rewrite-url"})
OVERRIDES = PATH_OVERRIDES | {b"x-http-method-override", b"x-http-method", b"x-method-override"}


class Answer(NamedTuple):
    status: int
    content_type: bytes
    body: bytes
    headers: Sequence[Header] = ()


class Exchange:
    def __init__(self, scope: Message, receive: Receive, send: Send, max_body: int) -> None:
        self.scope, self._receive, self._send, self.max_body = scope, receive, send, max_body
        self.headers: dict[str, str] = {}
        self.repeated: set[str] = set()
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
            if name in self.headers:
                # The space makes a repeated `Federation-*` header malformed.
                value = f"{self.headers[name]}, {value}"
                self.repeated.add(name)
            self.headers[name] = value
        self.for_caller: list[Header] = []
        self.for_app: list[Header] = []
        self.may_override_method = False
        self._body: bytes | None = None
        self._more = True
        self._started = False

    async def read(self, limit: int) -> bytes:
        body = bytearray()
        try:
            async with asyncio.timeout(READ_TIMEOUT):
                while self._more:
                    body += await self._chunk()
                    if len(body) > limit:
                        raise Rejected(413, "body_too_large", f"The body is over {limit} bytes.")
        except TimeoutError:
            raise Rejected(408, "body_timeout", "The body took too long.") from None
        self._body = bytes(body)
        return self._body

    async def _chunk(self) -> bytes:
        message = await self._receive()
        self._more = message.get("more_body", False)
        if message["type"] != "http.request":
            raise Rejected(400, "incomplete_body", "The connection closed before the body ended.")
        return bytes(message.get("body", b""))

    async def answer(self, answer: Answer) -> None:
        # Closing a connection with unread data can destroy the answer.
        with suppress(TimeoutError, Rejected):
            async with asyncio.timeout(DRAIN_TIMEOUT):
                left = self.max_body
                while self._more and left >= 0:
                    left -= len(await self._chunk())
        headers = [*answer.headers, *self.for_caller, (b"cache-control", b"no-store")]
        if answer.status != 304:
            headers += [(b"content-type", answer.content_type), (b"content-length", b"%d" % len(answer.body))]
        await self._send({"type": "http.response.start", "status": answer.status, "headers": headers})
        await self._send({"type": "http.response.body", "body": b"" if self.scope["method"] == "HEAD" else answer.body})

    async def reject(self, error: Rejected) -> None:
        body = json.dumps(error.problem).encode()
        await self.answer(Answer(error.status, b"application/problem+json", body, error.headers))

    async def forward(self, app: App, proxies: TrustedProxies) -> None:
        barred = PATH_OVERRIDES if self.may_override_method else OVERRIDES
        headers = [it for it in _without_ours(self.scope["headers"]) if it[0].lower().replace(b"_", b"-") not in barred]
        scope = {**self.scope, "headers": proxies.correct(headers, self.scope.get("client")) + self.for_app}
        try:
            await app(scope, self._replay, self._relay)
        finally:
            if not self._started:
                # The application may have read the body, so a drain could only wait.
                self._more = False
                outcome = [(b"federation-outcome", b"unknown")]
                await self.answer(Answer(502, b"text/plain", b"The application gave no answer.\n", outcome))

    async def _replay(self) -> Message:
        if self._body is None:
            return await self._receive()
        body, self._body = self._body, None
        return {"type": "http.request", "body": body, "more_body": False}

    async def _relay(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": _without_ours(message.get("headers", ())) + self.for_caller}
            self._started = True
        elif "headers" in message:
            message = {**message, "headers": _without_ours(message["headers"])}
        await self._send(message)


def _without_ours(headers: Iterable[Header]) -> list[Header]:
    # WSGI applications cannot tell `_` from `-`.
    return [(name, value) for name, value in headers if name[:11].lower() not in (b"federation-", b"federation_")]
