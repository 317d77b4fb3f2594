import asyncio
import json
import threading
import time
from types import SimpleNamespace

import jwt
import pytest
from make_vectors import ED, KEYS, NONCE

from epochgate_fence import Caller, Capability, Fence, Route
from epochgate_fence.keys import new_key


def token(org="org-a", key=ED):
    now = int(time.time())
    return key.sign("caller", {"iss": org, "aud": "org-b", "iat": now, "exp": now + 300})


def finish_key_reads():
    for thread in threading.enumerate():
        if thread.name.startswith("epochgate-keys"):
            thread.join(10)


class Site:
    """A fence before an application that records what it gets."""

    def __init__(self, folder):
        self.folder, self.ran = folder, []
        (folder / "b.key").write_bytes(new_key())
        (folder / "a.json").write_text(json.dumps(KEYS))
        self.fence = self.worker()

    def worker(self, app=None, **changes):
        keys = self.folder / "a.json"
        settings = {
            "org": "org-b",
            "signing_key": self.folder / "b.key",
            "store": self.folder / "epoch.db",
            "callers": {"org-a": Caller(keys), "org-c": Caller(keys), "org-d": Caller(keys, "DENIED")},
            "capabilities": {
                "x": Capability(["org-a", "org-d"], terms={"region": "eu"}),
                "held": Capability(["org-a"], "PENDING"),
                "shut": Capability([]),
            },
            "routes": [
                Route("/mcp", protocol="mcp"),
                Route("/a2a", protocol="a2a", capability=["x", "held", "shut"]),
                Route("/work", capability="x"),
                Route("/open", gated=False),
                Route("/open/work", capability="x"),
            ],
            "public": ["/health"],
        }
        return Fence(app or self.app, **settings | changes)

    async def app(self, scope, receive, send):
        self.ran.append((scope["headers"], (await receive())["body"]))
        await send({"type": "http.response.start", "status": 200, "headers": [(b"Federation-Refused", b"stale")]})
        await send({"type": "http.response.body", "body": b"ran"})

    def stamp(self, capability="x"):
        headers = self.call("GET", "/.well-known/federation/directory").headers
        stamp = [(name, headers[name]) for name in ("federation-epoch", "federation-policy-digest")]
        return [*stamp, ("federation-capability", capability)]

    def dispatch(self, worker=None, key=ED, org="org-a"):
        """How a dispatch under the current stamp is refused, or None if it ran. `worker` takes all calls from now."""
        self.fence = worker or self.fence
        signed = [("federation-caller", token(org, key)), ("federation-capability", "x")]
        shown = self.call("GET", "/.well-known/federation/directory", signed, org=None).headers
        stamp = [(name, value) for name, value in shown.items() if name.startswith("federation-")]
        answer = self.call("POST", "/work", signed + stamp, org=None)
        assert answer.refused or answer.body == b"ran"
        return answer.refused

    def negotiate(self, capability="x"):
        offer = json.dumps({"version": 1, "capability": capability, "nonce": NONCE}).encode()
        return self.call("POST", "/.well-known/federation/negotiate", body=offer)

    def bundle(self, capability="x"):
        """Its claims, checked against the keys that the same worker serves."""
        keys = jwt.PyJWKSet.from_json(self.call("GET", "/.well-known/federation/jwks.json", org=None).body)
        return jwt.decode(self.negotiate(capability).body, keys.keys[0], audience="org-a", issuer="org-b")

    def call(self, *arguments, **options):
        return asyncio.run(self.request(*arguments, **options))

    async def request(self, verb, path, headers=(), body=b"", org="org-a", sent=None, **scope):
        """`body` may be an iterable of chunks."""
        headers = [*headers, *([("federation-caller", token(org))] if org else [])]
        scope = {"type": "http", "method": verb, "path": path, **scope}
        scope["headers"] = [(name.encode(), value.encode()) for name, value in headers]
        chunks, sent = iter([body] if isinstance(body, bytes) else body), [] if sent is None else sent

        async def receive():
            chunk = next(chunks, None)
            return {"type": "http.request", "body": chunk or b"", "more_body": chunk is not None}

        async def send(message):
            sent.append(message)

        await self.fence(scope, receive, send)
        headers = {name.decode().lower(): value.decode() for name, value in sent[0]["headers"]}
        body = b"".join(message.get("body", b"") for message in sent)
        return SimpleNamespace(
            status=sent[0]["status"], headers=headers, body=body, refused=headers.get("federation-refused")
        )


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
