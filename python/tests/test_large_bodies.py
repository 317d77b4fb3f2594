import asyncio
import json
import tracemalloc

import pytest

from epochgate_fence import Capability, Route
from epochgate_fence.policy import Policy


def call(arguments, name="x"):
    return json.dumps({"params": {"arguments": arguments, "name": name}, "method": "tools/call"}).encode()


def test_a_small_dispatch_overtakes_large_ones(site):
    stamp, large, small = site.stamp(), call([[0]] * 20_000), call([])

    async def main():
        return await asyncio.gather(*(site.request("POST", "/mcp", stamp, body) for body in [large] * 16 + [small]))

    assert [answer.status for answer in asyncio.run(main())] == [200] * 17
    assert [body for _, body in site.ran].index(small) == 0


def test_a_large_body_becomes_no_tree(site):
    stamp, body = site.stamp(), call([{"a": [0]}] * 80_000)
    tracemalloc.start()
    try:
        assert site.call("POST", "/mcp", stamp, body).status == 200
        assert tracemalloc.get_traced_memory()[1] < 3 * len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ('],"name":"x"}}', None),
        ('],"name":"shut"}}', "unrouted"),
        ('],"name":"x","Name":"y"}}', "colliding_keys"),
        ('],"name":"x"},"method":"ping"}', "colliding_keys"),
        ('],"name":"x"}},{}', "invalid_json"),
        ('],"name":"x"}', "invalid_json"),
        (",NaN]}}", "invalid_json"),
        ("," + "[" * 126 + "]" * 126 + '],"name":"x"}}', "json_too_deep"),
        ("," + "[" * 125 + "]" * 125 + '],"name":"x"}}', None),
        ("]" + "".join(f',"{key}":0' for key in range(5000)) + "}}", "invalid_json"),
    ],
    ids=lambda value: value and value[:30],
)
def test_the_end_of_a_large_body_is_judged_too(site, ending, reason):
    body = '{"method":"tools/call","params":{"arguments":[' + '"\\\\\\",]",' * 9000 + "0" + ending
    answer = site.call("POST", "/mcp", site.stamp(), body.encode())
    assert (None if answer.status == 200 else json.loads(answer.body)["reason"]) == reason


def test_a_callers_directory_is_made_once_for_each_stamp(site, monkeypatch):
    site.fence = site.worker(
        capabilities={f"c{n}": Capability(["org-a"]) for n in range(100)}, routes=[Route("/mcp", protocol="mcp")]
    )
    asked, state = [], Policy.state
    monkeypatch.setattr(Policy, "state", lambda *arguments: asked.append(1) or state(*arguments))

    def read(org):
        return json.loads(site.call("GET", "/.well-known/federation/directory", org=org).body)["capabilities"]

    assert [len(read(org)) for org in ("org-a", "org-d") * 3] == [100, 0] * 3
    assert len(asked) == 200
    assert str(site.fence.bump()) == read("org-a")[0]["policy_epoch"]
