"""The order in which a request is judged."""

import hashlib
import json
import logging
import time
from collections.abc import Collection, Mapping, Sequence

from . import store as epochs
from .endpoints import DIRECTORY, KEYS, MAX_OFFER, NEGOTIATE, Endpoints
from .errors import ConfigError, Refused, Rejected, StoreError, WrongMethod
from .exchange import Answer, App, Exchange, Message, Receive, Send
from .keys import File, SigningKey
from .names import DISPATCH_ID
from .policy import Caller, Capability, Policy, check_org
from .routes import Pass, Route, Routes, local_path
from .sources import key_source
from .tokens import BadToken, Tokens

log = logging.getLogger(__package__)
CLAIMS = ("capability", "epoch", "policy-digest")


class Fence:
    """Wraps an ASGI application, which then gets only the requests that the policy admits now.

    Raises `ConfigError` or `StoreError` if it cannot start. The README describes each argument.
    """

    def __init__(
        self,
        app: App,
        *,
        org: str,
        signing_key: File,
        store: File,
        callers: Mapping[str, Caller],
        capabilities: Mapping[str, Capability],
        routes: Sequence[Route],
        public: Collection[str] = (),
        publish_keys: Sequence[File] = (),
        bundle_ttl: int = 300,
        max_body: int = 4 * 1024 * 1024,
    ) -> None:
        check_org(org)
        for name, number in ("bundle_ttl", bundle_ttl), ("max_body", max_body):
            if type(number) is not int or number < 1:
                raise ConfigError(f"{name} must be a whole number, at least 1")
        for name, items in ("routes", routes), ("public", public), ("publish_keys", publish_keys):
            if isinstance(items, str) or not isinstance(items, Collection):
                raise ConfigError(f"{name} must be a list")
        self._app, self._public, self._max_body = app, frozenset(public), max_body
        self._policy = Policy(callers, capabilities)
        self._routes = Routes(routes, self._policy.capabilities)
        key = SigningKey(signing_key)
        self._endpoints = Endpoints(org, key, publish_keys, self._policy, bundle_ttl)
        sources = {name: key_source(caller.keys) for name, caller in callers.items()}
        self._tokens = Tokens(org, sources)
        self._warned: dict[str, float] = {}

        keys = {name: source.identity for name, source in sources.items()}
        policy = [org, key.jwk, keys, self._policy.identity(), self._routes.entries, sorted(public), bundle_ttl]
        digest = hashlib.sha256(json.dumps(policy, sort_keys=True).encode()).hexdigest()
        # Last, so that a worker with a bad config does not displace the running ones.
        self._store = epochs.Store(store, f"sha256:{digest}")

    def bump(self) -> int:
        """Raises the epoch for every worker, and returns it. It waits for the disk."""
        return epochs.bump(self._store.path)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            # Its messages would pass no check.
            await receive()
            await send({"type": "websocket.close", "code": 1008})
        elif scope["type"] == "http":
            exchange = Exchange(scope, receive, send, self._max_body)
            try:
                answer = await self._judge(exchange)
            except Rejected as error:
                await exchange.reject(error)
            else:
                await (exchange.answer(answer) if answer else exchange.forward(self._app))
        else:
            raise ValueError(f"the fence cannot judge a connection of type {scope['type']}")

    async def _judge(self, exchange: Exchange) -> Answer | None:
        """Returns our own answer, or None to admit the request."""
        scope, headers, verb = exchange.scope, exchange.headers, exchange.scope["method"]
        if (dispatch_id := headers.get("federation-dispatch-id")) is not None:
            if not DISPATCH_ID.fullmatch(dispatch_id):
                raise Rejected(400, "bad_dispatch_id", "Send one Federation-Dispatch-Id of 1 to 64 visible characters.")
            exchange.for_caller.append((b"federation-dispatch-id", dispatch_id.encode()))
            exchange.for_app += exchange.for_caller
        path = local_path(scope["path"], scope.get("raw_path") or b"", scope.get("root_path", ""))
        if path == KEYS:
            _allow(verb, "GET", "HEAD")
            return self._endpoints.keys
        if path in self._public and verb in ("GET", "HEAD"):
            await exchange.read(0)
            return None

        try:
            caller = await self._tokens.caller(headers.get("federation-caller", ""), time.time())
        except BadToken as error:
            self._warn("refused a token", error)
            raise Refused("unauthenticated", "The token is not valid; this server's log says why.") from None

        if path == DIRECTORY:
            stamp = self._stamp(exchange)
            _allow(verb, "GET", "HEAD")
            return self._endpoints.directory(caller, stamp, headers.get("if-none-match", ""))
        if path == NEGOTIATE:
            try:
                _allow(verb, "POST")
                offer = await exchange.read(MAX_OFFER)
            finally:
                stamp = self._stamp(exchange)
            return self._endpoints.negotiate(caller, stamp, offer)
        await self._admit(exchange, caller, path)
        return None

    async def _admit(self, exchange: Exchange, caller: str, path: str) -> None:
        try:
            kind = await self._routes.classify(exchange, path)
        finally:
            # After the last wait, so that a slow body cannot carry an old epoch past a bump.
            stamp = self._stamp(exchange)
        exchange.for_app.append((b"federation-org", caller.encode()))
        if isinstance(kind, Pass):
            self._policy.check_pass(caller, kind.served)
            return
        claimed, epoch, digest = (exchange.headers.get(f"federation-{name}", "") for name in CLAIMS)
        if "federation-capability" in exchange.repeated:
            raise Rejected(400, "bad_capability", "Send one Federation-Capability.")
        self._policy.check_dispatch(caller, stamp, epoch, digest, claimed, kind.routed)
        exchange.for_app += [(b"federation-capability", claimed.encode()), (b"federation-epoch", b"%d" % stamp.epoch)]

    def _stamp(self, exchange: Exchange) -> epochs.Stamp:
        try:
            stamp = self._store.stamp()
        except StoreError as error:
            self._warn("refused a request", error)
            raise Refused("unavailable", "This server cannot confirm its epoch; its log says why.") from None
        exchange.for_caller.append((b"federation-epoch", b"%d" % stamp.epoch))
        exchange.for_caller.append((b"federation-policy-digest", stamp.digest.encode()))
        return stamp

    def _warn(self, what: str, cause: Exception) -> None:
        """Once a second, since strangers can cause it."""
        now = time.monotonic()
        if now - self._warned.get(what, float("-inf")) >= 1:
            self._warned[what] = now
            log.warning("%s: %s", what, cause)


def _allow(verb: str, *allowed: str) -> None:
    if verb not in allowed:
        raise WrongMethod(*allowed)
