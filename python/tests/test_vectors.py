import asyncio
import json
import subprocess
import sys
from pathlib import Path

import jwt
import make_vectors
import pytest

from epochgate_fence import Capability
from epochgate_fence.database import Stamp
from epochgate_fence.errors import Refused
from epochgate_fence.keys import JWS, parse_key_set
from epochgate_fence.names import wire_name
from epochgate_fence.policy import Policy
from epochgate_fence.sources import KeyFile
from epochgate_fence.tokens import BadToken, Tokens

TEXT = (Path(__file__).parents[2] / "tests/data/protocol.json").read_bytes()
VECTORS = json.loads(TEXT)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.get("about"))


def test_the_file_is_what_the_script_prints():
    assert subprocess.check_output([sys.executable, "-X", "utf8", make_vectors.__file__]) == TEXT


@each(VECTORS["names"])
def test_names(case):
    assert wire_name(case["name"]) == case["capability"]


@each(VECTORS["key_sets"])
def test_key_sets(case):
    try:
        kids = list(parse_key_set(json.dumps(case["jwks"]).encode()))
    except ValueError:
        kids = None
    assert kids == case["kids"]


@each(VECTORS["tokens"]["cases"])
def test_tokens(case, tmp_path):
    given = VECTORS["tokens"]
    (tmp_path / "keys").write_text(json.dumps(given["keys"]))
    tokens = Tokens(given["audience"], {given["issuer"]: KeyFile(tmp_path / "keys")})
    for _ in "first", "cached":
        try:
            org = asyncio.run(tokens.caller(case["token"], case["now"])).org
        except BadToken:
            org = None
        assert org == (given["issuer"] if case["valid"] else None)


@each([case for case in VECTORS["bundles"]["cases"] if case["valid"]])
def test_valid_bundles_verify(case):
    given = VECTORS["bundles"]
    key = parse_key_set(json.dumps(given["keys"]).encode())[jwt.get_unverified_header(case["jws"])["kid"]]
    assert json.loads(JWS.decode(case["jws"], key.key, key.algorithms))["nonce"] == given["offer"]["nonce"]


@each(VECTORS["offers"])
def test_offers(case, site):
    answer = site.call("POST", "/.well-known/federation/negotiate", body=case["body"].encode())
    assert answer.status in ((200,) if case["valid"] else (400, 413))


@each(VECTORS["fence"]["cases"])
def test_fence(case):
    given = VECTORS["fence"]
    policy = Policy(given["callers"], {name: Capability(**it) for name, it in given["capabilities"].items()})
    sent = [case[name] or "" for name in ("epoch", "digest", "claimed")]
    routed, refused = [case["routed"]] if case["routed"] else [], None
    try:
        policy.check_dispatch(case["caller"], Stamp(given["epoch"], given["digest"]), *sent, routed)
    except Refused as error:
        refused = error.reason
    assert refused == case["refused"]


@each(VECTORS["requests"])
def test_requests(case, site):
    path, body = f"/{case['protocol']}{case['path']}", case["body"].encode()
    assert site.call("POST", path, body=body).status == {"pass": 200, "dispatch": 412, "invalid": 400}[case["is"]]
    assert len(site.ran) == (case["is"] == "pass")
    if case["is"] == "dispatch":
        assert site.call("POST", path, site.stamp(case["capability"] or "x"), body).refused in (None, "denied")
        assert site.call("POST", path, site.stamp("other"), body).refused == "unrouted"
