import asyncio
import json
import time
from types import SimpleNamespace

import pytest
from make_vectors import ED, KEYS

from epochgate_fence import Caller, Capability, Fence, Route
from epochgate_fence.keys import new_key


def token(org="org-a", key=ED):
    now = int(time.time())
    return key.sign("caller", {"iss": org, "aud": "org-b", "iat": now, "exp": now + 300})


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

    def call(self, verb, path, headers=(), body=b"", org="org-a", sent=None, **scope):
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

        asyncio.run(self.fence(scope, receive, send))
        headers = {name.decode().lower(): value.decode() for name, value in sent[0]["headers"]}
        body = b"".join(message.get("body", b"") for message in sent)
        return SimpleNamespace(
            status=sent[0]["status"], headers=headers, body=body, refused=headers.get("federation-refused")
        )


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
