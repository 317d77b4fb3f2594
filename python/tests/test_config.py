import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from conftest import finish_key_reads, token
from cryptography.hazmat.primitives import serialization as pem
from make_vectors import ED, KEYS, OTHER, P256
from test_store import command

from epochgate_fence import Caller, Capability, ConfigError, Route, sources, tokens


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"org": "Org B"}, "'Org B' must be"),
        ({"signing_key": "missing.key"}, "missing.key: No such file"),
        ({"signing_key": "a.json"}, "not an unencrypted private key"),
        ({"callers": {"org-a": "a.json"}}, "must be a Caller"),
        ({"callers": {"org-a": Caller("a.json", "denied")}}, "must be one of"),
        ({"capabilities": {"x": Capability(["org-z"])}}, "org-z, which is not in"),
        ({"capabilities": {"x": Capability("org-a")}}, "with a list"),
        ({"capabilities": {"x": Capability([], terms={"a": {1}})}}, "not a JSON object"),
        ({"routes": [Route("/a2a", protocol="a2a")]}, "needs a capability"),
        ({"routes": [Route("/a", capability="y")]}, "'y', which is not in"),
        ({"routes": [Route("/a/*", capability="x")]}, "plain path"),
        ({"routes": [Route("/a", capability="x", gated=False)]}, "not gated"),
        ({"routes": [Route("/a", capability="x"), Route("/a/", gated=False)]}, "same path"),
        ({"routes": [Route("/a", capability="x"), Route("/A", gated=False)]}, "only in case"),
        ({"trusted_proxies": ["balancer"]}, "trusted_proxies takes addresses"),
        ({"publish_keys": ["b.key"]}, "not a usable JWKS"),
        ({"public": "/health"}, "must be a list"),
        ({"bundle_ttl": 0}, "at least 1"),
    ],
)
def test_bad_config_names_its_cause_and_leaves_the_epoch(site, monkeypatch, changes, cause):
    monkeypatch.chdir(site.folder)
    stamp = site.stamp()
    with pytest.raises(ConfigError, match=cause):
        site.worker(**changes)
    assert site.stamp() == stamp


def test_plain_http_is_only_for_loopback():
    with pytest.raises(ConfigError, match="needs https"):
        sources.key_source("http://keys.example/jwks.json")


def test_key_files_from_windows_are_the_same_keys(site):
    stamp = site.stamp()
    for path in site.folder / "b.key", site.folder / "a.json":
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    site.fence = site.worker()
    assert site.stamp() == stamp


def test_keygen_makes_a_pair_and_overwrites_nothing(site):
    assert [command("keygen", site.folder / "new").returncode for _ in range(2)] == [0, 1]
    assert (site.folder / "new.key").stat().st_mode & 0o077 == 0
    site.fence = site.worker(signing_key=site.folder / "new.key")
    assert site.call("GET", "/.well-known/federation/jwks.json").body == (site.folder / "new.jwks.json").read_bytes()


def test_a_p256_key_is_published_beside_others(site):
    (site.folder / "b.key").write_bytes(
        P256.key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    site.fence = site.worker(publish_keys=[site.folder / "a.json"])
    keys = json.loads(site.call("GET", "/.well-known/federation/jwks.json").body)["keys"]
    assert [key["kid"] for key in keys] == [P256.thumbprint, "ed", "p256"]


def test_the_token_cache_is_bounded(site, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_CACHED", 2)
    assert [site.call("GET", "/open", org=org).status for org in ("org-a", "org-c", "org-d")] == [200, 200, 403]
    assert len(site.fence._tokens._cache) == 2


def test_keys_at_a_url_rotate_and_outlast_a_failure(site, monkeypatch):
    served, reads = [200, KEYS], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reads.append(self.path)
            self.send_response(served[0])
            self.send_header("location", "/moved")
            self.end_headers()
            self.wfile.write(json.dumps(served[1]).encode())

    held = {key: token(key=key) for key in (ED, OTHER)}

    def status(key):
        answer = site.call("GET", "/open", [("federation-caller", held[key])], org=None)
        finish_key_reads()
        return answer.status

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        callers = {"org-a": Caller(f"http://127.0.0.1:{server.server_port}/keys")}
        site.fence = site.worker(callers=callers, capabilities={}, routes=[Route("/open", gated=False)])
        assert ([status(ED), status(OTHER), status(OTHER)], len(reads)) == ([200, 401, 401], 1)
        monkeypatch.setattr(sources, "RETRY", 0)
        for served[:] in (302, {"keys": [OTHER.jwk]}), (200, {"keys": [OTHER.jwk], "pad": " " * 70_000}):
            assert [status(OTHER), status(ED)] == [401, 200]
        served[:] = 200, {"keys": [OTHER.jwk]}
        assert [status(OTHER), status(ED)] == [200, 401]
        served[:] = 200, {"keys": []}
        assert status(OTHER) == 200
        monkeypatch.setattr(sources, "REFRESH", 0)
        assert status(OTHER) == 401
        server.shutdown()
    assert set(reads) == {"/keys"}
