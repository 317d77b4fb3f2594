"""The order in which a request is judged."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from .database import Stamp
from .endpoints import DIRECTORY, KEYS, MAX_OFFER, NEGOTIATE, Directory, OwnKeys, negotiate
from .errors import ConfigError, Refused, Rejected, StoreError, WrongMethod
from .exchange import Answer, App, Exchange, Message, Receive, Send
from .forwarded import TrustedProxies
from .grants import Settings
from .in_force import InForce
from .keys import File
from .names import DISPATCH_ID
from .policy import Caller, Capability, check_org, checked_callers, checked_capabilities
from .routes import Entry, Pass, Route, Routes, classify, local_path, own_root_path
from .sources import key_source
from .store import Store, bump
from .tokens import BadToken, Tokens, Verified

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
        trusted_proxies: Collection[str] = (),
        bundle_ttl: int = 300,
        max_body: int = 4 * 1024 * 1024,
    ) -> None:
        check_org(org)
        for name, number in ("bundle_ttl", bundle_ttl), ("max_body", max_body):
            if type(number) is not int or number < 1:
                raise ConfigError(f"{name} must be a whole number, at least 1")
        lists = {"routes": routes, "public": public, "publish_keys": publish_keys, "trusted_proxies": trusted_proxies}
        for name, items in lists.items():
            if isinstance(items, str) or not isinstance(items, Collection):
                raise ConfigError(f"{name} must be a list")
        self._app, self._org, self._public, self._max_body = app, org, frozenset(public), max_body
        self._root_path = own_root_path(app)
        self._proxies = TrustedProxies(trusted_proxies)
        states = checked_callers(callers)
        declared = checked_capabilities(capabilities, states)
        self._routes = Routes.checked(routes, declared)
        self._keys = OwnKeys(signing_key, publish_keys)
        self._directory = Directory()
        sources = {name: key_source(caller.keys) for name, caller in callers.items()}
        self._tokens = Tokens(org, sources)
        self._in_force: InForce | None = None
        self._warned: dict[str, float] = {}

        def settings() -> Settings:
            keys = {name: source.fingerprints() for name, source in sources.items()}
            return Settings(
                org, self._keys.signing.jwk["kid"], bundle_ttl, self._routes.entries, states, declared, keys
            )

        # Last, so that a worker with a bad config does not displace the running ones.
        self._store = Store(store, settings)

    def bump(self, *, publish: bool = False) -> int:
        """Raises the epoch for every worker, and returns it. It waits for the disk.

        With `publish`, it also restores the withdrawn grants that the last worker to start asked for.
        """
        return bump(self._store.path, publish=publish)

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
                await (exchange.answer(answer) if answer else exchange.forward(self._app, self._proxies))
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
        path = local_path(scope["path"], scope.get("raw_path") or b"", self._root_path or scope.get("root_path", ""))
        if path == KEYS:
            _allow(verb, "GET", "HEAD")
            # The keys are served even while the store fails.
            with suppress(StoreError, ConfigError):
                self._keys.follow(self._current()[1].signing_kid)
            return self._keys.answer
        if path in self._public and verb in ("GET", "HEAD"):
            await exchange.read(0)
            return None

        try:
            caller = await self._tokens.caller(headers.get("federation-caller", ""), time.time())
        except BadToken as error:
            raise self._unauthenticated(error) from None

        if path == DIRECTORY:
            stamp, in_force = self._stamp(exchange, caller)
            _allow(verb, "GET", "HEAD")
            return self._directory.answer(caller.org, stamp, in_force.policy, headers.get("if-none-match", ""))
        if path == NEGOTIATE:
            return await self._negotiate(exchange, caller)
        await self._admit(exchange, caller, path)
        return None

    async def _negotiate(self, exchange: Exchange, caller: Verified) -> Answer:
        try:
            _allow(exchange.scope["method"], "POST")
            offer = await exchange.read(MAX_OFFER)
        finally:
            stamp, in_force = self._stamp(exchange, caller)
        try:
            self._keys.follow(in_force.signing_kid)
        except ConfigError as error:
            raise self._unavailable(error) from None
        return negotiate(caller.org, stamp, in_force, self._keys.signing, offer)

    async def _admit(self, exchange: Exchange, caller: Verified, path: str) -> None:
        verb = exchange.scope["method"]
        try:
            entry = self._routes.find(verb, path)
            kind = await classify(entry, exchange, path)
        finally:
            # After the last wait, so that a slow body cannot carry an old epoch past a bump.
            stamp, in_force = self._stamp(exchange, caller)
        self._check_route(in_force.routes, verb, path, entry)
        exchange.for_app.append((b"federation-org", caller.org.encode()))
        if isinstance(kind, Pass):
            in_force.policy.check_pass(caller.org, kind.served)
            return
        claimed, epoch, digest = (exchange.headers.get(f"federation-{name}", "") for name in CLAIMS)
        if "federation-capability" in exchange.repeated:
            raise Rejected(400, "bad_capability", "Send one Federation-Capability.")
        in_force.policy.check_dispatch(caller.org, stamp, epoch, digest, claimed, kind.routed)
        exchange.for_app += [(b"federation-capability", claimed.encode()), (b"federation-epoch", b"%d" % stamp.epoch)]
        exchange.may_override_method = not (entry and entry.methods)

    def _check_route(self, published: Routes, verb: str, path: str, own: Entry | None) -> None:
        """Routes describe a program, so a worker cannot take on another's as it does callers and capabilities."""
        if published.entries != self._routes.entries and published.find(verb, path) != own:
            raise self._unavailable(f"a worker has started with another route for {path!r:.80}; restart this one")

    def _stamp(self, exchange: Exchange, caller: Verified) -> tuple[Stamp, InForce]:
        try:
            stamp, in_force = self._current()
        except StoreError as error:
            raise self._unavailable(error) from None
        if in_force.has_withdrawn_key(caller.org, caller.fingerprint):
            raise self._unauthenticated(
                f"a later policy removed the key {caller.fingerprint} of {caller.org}; to restore it, start a worker "
                "that has it, and run bump --publish"
            )
        exchange.for_caller.append((b"federation-epoch", b"%d" % stamp.epoch))
        exchange.for_caller.append((b"federation-policy-digest", stamp.digest.encode()))
        return stamp, in_force

    def _current(self) -> tuple[Stamp, InForce]:
        stamp, record = self._store.current()
        in_force = self._in_force
        if in_force is None or in_force.record is not record:
            in_force = self._in_force = InForce(record)
        if in_force.org != self._org:
            raise StoreError(f"a worker of {in_force.org} has started on {self._store.path}; each org needs its own")
        return stamp, in_force

    def _unauthenticated(self, cause: object) -> Refused:
        self._warn("refused a token", cause)
        return Refused("unauthenticated", "The token is not valid; this server's log says why.")

    def _unavailable(self, cause: object) -> Refused:
        self._warn("refused a request", cause)
        return Refused("unavailable", "This server cannot confirm its policy; its log says why.")

    def _warn(self, what: str, cause: object) -> None:
        """Once a second, since strangers can cause it."""
        now = time.monotonic()
        if now - self._warned.get(what, float("-inf")) >= 1:
            self._warned[what] = now
            log.warning("%s: %s", what, cause)


def _allow(verb: str, *allowed: str) -> None:
    if verb not in allowed:
        raise WrongMethod(*allowed)
