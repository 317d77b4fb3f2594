import asyncio
import itertools
import json
from urllib.parse import unquote

import jwt
import pytest
from conftest import token
from make_vectors import NONCE

from epochgate_fence import exchange

ID = ("federation-dispatch-id", "d.1")
WELL_KNOWN = "/.well-known/federation/"
CALL = b'{"method":"tools/call","params":{"name":"x"}}'


def test_neither_side_can_forge_our_headers(site):
    stamp = site.stamp()
    forged = [("federation-org", "org-z"), ("Federation_Org", "org-z"), ("authorization", "kept")]
    answer = site.call("POST", "/mcp", [*stamp, ID, *forged], [CALL[:9], CALL[9:]])
    assert answer.headers == dict([*stamp[:2], ID])
    [(headers, body)] = site.ran
    expected = [("authorization", "kept"), ("federation-org", "org-a"), ID, stamp[0], stamp[2]]
    assert (sorted((name.decode(), value.decode()) for name, value in headers), body) == (sorted(expected), CALL)


@pytest.mark.parametrize("path", ["/work", "/open", "/none", "/.well-known/agent-card.json", WELL_KNOWN + "directory"])
def test_a_stranger_gets_the_echo_and_no_stamp(site, path):
    answer = site.call("GET", path, [*site.stamp(), ID], org=None)
    assert (answer.status, answer.refused, answer.headers[ID[0]]) == (401, "unauthenticated", ID[1])
    assert "federation-epoch" not in answer.headers and not site.ran


def test_a_public_path_is_open_only_to_plain_reads(site):
    calls = [("GET", "/health", b""), ("POST", "/health", b""), ("GET", "/health/x", b""), ("GET", "/health", CALL)]
    assert [site.call(verb, path, body=body, org=None).status for verb, path, body in calls] == [200, 401, 401, 413]


@pytest.mark.parametrize(("index", "status"), list(enumerate([412, 412, 400, 400, 401])))
def test_a_repeated_header_is_never_admitted(site, index, status):
    headers = [*site.stamp(), ID, ("federation-caller", token())]
    assert site.call("POST", "/work", [*headers, headers[index]], org=None).status == status


@pytest.mark.parametrize("path", ["/mcp", "/a2a/tasks/1", "/.well-known/agent-card.json"])
def test_what_passes_is_for_listed_callers(site, path):
    assert [site.call("GET", path, org=org).refused for org in ("org-a", "org-c", "org-d")] == [
        None,
        "denied",
        "denied",
    ]


@pytest.mark.parametrize(
    "raw",
    ["/open/../work", "/open/%2e%2e/work", "/open/%252e%252e/work", "/open/..;/work", "/open%2Fx", "/open/%252Fwork"]
    + ["/open//work", "/open/WORK", "/open/work;x", "/open/work%0A", "/open/x%5C..", "/open/%2577ork", "*"],
)
def test_no_spelling_leads_round_a_gated_route(site, raw):
    assert site.call("POST", unquote(raw), raw_path=raw.encode()).status == 400


def test_routes_are_below_the_root_path(site):
    paths = ["/open/a2a", "/open/open", "/work", "/opener"]
    assert [site.call("POST", path, root_path="/open").status for path in paths] == [412, 200, 412, 412]


@pytest.mark.parametrize(
    ("path", "usable"),
    [("/a2a", ["x", "held"]), ("/mcp", ["x"]), ("/", []), ("/works", []), ("/mcp/x", []), ("/a2a/x", [])],
)
def test_unrouted_lists_what_the_caller_could_claim(site, path, usable):
    answer = site.call("POST", path, site.stamp("other"), CALL)
    assert (answer.refused, json.loads(answer.body)["capabilities"]) == ("unrouted", usable)


@pytest.mark.parametrize(
    "path", ["/a2a", "/a2a/tasks/1/pushNotificationConfigs", "/a2a/tasks/tasks/pushNotificationConfigs"]
)
def test_other_a2a_reads_are_dispatches(site, path):
    assert site.call("GET", path).refused == "stale"


@pytest.mark.parametrize(
    ("name", "value", "status"),
    [
        ("mcp-name", "=?base64?eA==?=", 200),
        ("mcp-name", "y", 400),
        ("mcp-method", "ping", 400),
        ("content-encoding", "gzip", 415),
        ("content-type", "application/json; charset=utf-16", 415),
    ],
)
def test_headers_must_agree_with_the_body(site, name, value, status):
    assert site.call("POST", "/mcp", [*site.stamp(), (name, value)], CALL).status == status


def test_an_endless_body_is_cut_off(site):
    chunks = itertools.repeat(b" " * 2**20, 100)
    assert site.call("POST", "/mcp", body=chunks).status == 413
    assert len(list(chunks)) >= 90


def test_a_stalled_body_times_out(site, monkeypatch):
    monkeypatch.setattr(exchange, "READ_TIMEOUT", 0.01)
    monkeypatch.setattr(exchange, "DRAIN_TIMEOUT", 0.01)
    fence = site.fence
    site.fence = lambda scope, _, send: fence(scope, asyncio.Event().wait, send)
    assert site.call("POST", "/mcp").status == 408


def test_a_refused_body_is_read_off(site):
    chunks = iter([b"a", b"b"])
    assert (site.call("POST", "/work", body=chunks).status, list(chunks)) == (412, [])


def test_a_bump_while_the_body_arrives_makes_the_request_stale(site):
    def chunks():
        yield CALL
        site.fence.bump()

    assert site.call("POST", "/mcp", site.stamp(), chunks()).refused == "stale"


def test_a_response_streams_under_the_stamp_that_admitted_it(site):
    stamp, sent = site.stamp(), []

    async def app(scope, receive, send):
        site.fence.bump()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"first", "more_body": True})
        assert sent[-1]["body"] == b"first"
        await send({"type": "http.response.trailers", "headers": [(b"federation-refused", b"stale")]})

    site.fence = site.worker(app)
    assert site.call("POST", "/work", stamp, sent=sent).headers == dict(stamp[:2])
    assert sent[-1]["headers"] == []


def test_a_crash_is_an_unknown_outcome(site):
    async def app(*_):
        raise KeyError

    site.fence, sent = site.worker(app), []
    with pytest.raises(KeyError):
        site.call("POST", "/work", site.stamp(), sent=sent)
    assert (sent[0]["status"], dict(sent[0]["headers"])[b"federation-outcome"]) == (502, b"unknown")


def test_lifespan_passes_and_websockets_do_not(site):
    seen = []

    async def record(message, *_):
        seen.append(message["type"])

    for kind in "lifespan", "websocket":
        asyncio.run(site.worker(record)({"type": kind}, lambda: asyncio.sleep(0), record))
    assert seen == ["lifespan", "websocket.close"]


def test_bundles_agree_with_the_directory(site):
    [key] = jwt.PyJWKSet.from_json(site.call("GET", WELL_KNOWN + "jwks.json", org=None).body).keys
    epoch = str(site.fence.bump())
    assert json.loads(site.call("GET", WELL_KNOWN + "directory").body)["capabilities"] == [
        {"name": "held", "status": "granted", "policy_epoch": epoch, "state": "PENDING"},
        {"name": "x", "status": "granted", "policy_epoch": epoch},
    ]
    for name, state, terms in ("x", "CONVERGED", {"region": "eu"}), ("held", "PENDING", {}), ("new", "DENIED", None):
        offer = json.dumps({"version": 1, "capability": name, "nonce": NONCE}).encode()
        bundle = site.call("POST", WELL_KNOWN + "negotiate", body=offer).body
        claims = jwt.decode(bundle, key, audience="org-a", issuer="org-b")
        assert [claims.get(it) for it in ("state", "terms", "epoch", "nonce")] == [state, terms, int(epoch), NONCE]


def test_the_directory_is_unmodified_until_a_bump(site):
    tag = [("if-none-match", site.call("GET", WELL_KNOWN + "directory").headers["etag"])]
    assert site.call("GET", WELL_KNOWN + "directory", tag).status == 304
    site.fence.bump()
    assert site.call("GET", WELL_KNOWN + "directory", tag).status == 200
