import pytest

from epochgate_fence import ConfigError, Route

PING = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
GET_TASK = b'{"jsonrpc":"2.0","id":1,"method":"GetTask"}'


def test_routes_share_a_path_by_their_methods(site):
    site.fence = site.worker(
        routes=[
            Route("/", gated=False),
            Route("/jobs", gated=False, methods=["get"]),
            Route("/jobs", capability="x", methods=["POST", "PUT"]),
        ]
    )
    assert [site.call(verb, "/jobs/7").status for verb in ("GET", "POST", "PUT")] == [200, 412, 412]
    assert site.call("POST", "/jobs", site.stamp()).status == 200
    for verb in "DELETE", "HEAD":
        answer = site.call(verb, "/jobs/7", site.stamp())
        assert (answer.status, answer.headers["allow"], answer.refused) == (405, "GET, POST, PUT", None)
    assert (site.call("DELETE", "/jobs", org=None).status, len(site.ran)) == (401, 2)


def test_methods_leave_the_card_open(site):
    site.fence = site.worker(routes=[Route("/", protocol="a2a", capability="x", methods=["POST"])])
    assert [site.call("GET", path).status for path in ("/.well-known/agent-card.json", "/tasks/1")] == [200, 405]


@pytest.mark.parametrize(
    ("lists", "cause"),
    [([it], "a list for `methods`") for it in ("GET", [], ["GET POST"], [1])]
    + [(it, "different `methods`") for it in ([["GET"], None], [["GET", "PUT"], ["put"]])],
)
def test_bad_methods_are_refused(site, lists, cause):
    with pytest.raises(ConfigError, match=cause):
        site.worker(routes=[Route("/a", capability="x", methods=methods) for methods in lists])


@pytest.mark.parametrize(("protocol", "body"), [("mcp", PING), ("a2a", GET_TASK)])
def test_what_is_no_dispatch_passes_only_at_the_routes_own_path(site, protocol, body):
    site.fence = site.worker(routes=[Route("/", protocol=protocol, capability="x")])
    calls = [("POST", "/", body), ("POST", "/records", body), ("DELETE", "/records/7", b""), ("GET", "/records", b"")]
    assert [site.call(verb, path, body=body).status for verb, path, body in calls] == [200, 412, 412, 412]


@pytest.mark.parametrize("path", ["/health", "/open", "/mcp", "/a2a/tasks/1"])
def test_no_header_changes_the_method_or_path_of_what_passes(site, path):
    names = "X-HTTP-Method-Override", "x-http-method", "x_method_override", "x-original-url", "x-rewrite-url"
    assert site.call("GET", path, [(name, "forged") for name in names]).status == 200
    assert b"forged" not in dict(site.ran[0][0]).values()


def test_a_dispatch_may_override_its_method_only_if_the_route_takes_all(site):
    site.fence = site.worker(routes=[Route("/all", capability="x"), Route("/one", capability="x", methods=["POST"])])
    for path in "/all", "/one":
        site.call("POST", path, [*site.stamp(), ("x-http-method-override", "DELETE")])
    assert [dict(headers).get(b"x-http-method-override") for headers, _ in site.ran] == [b"DELETE", None]


class Wrapper:
    def __init__(self, app, **attributes):
        vars(self).update(attributes, app=app)

    async def __call__(self, *arguments):
        await self.app(*arguments)


def test_a_root_path_on_the_application_leads_round_no_gate(site):
    app = Wrapper(Wrapper(site.app, root_path="/api"))
    site.fence = site.worker(app, routes=[Route("/", gated=False), Route("/work", capability="x")])
    assert [site.call("POST", path).status for path in ("/work", "/api/work", "/api/other")] == [412, 412, 200]


def test_on_a_route_for_the_whole_server_no_segment_passes_for_a_tenant(site):
    site.fence = site.worker(routes=[Route("/", protocol="a2a", capability="x")])
    paths = "/tasks/7", "/v1/tasks/7", "/records/tasks/7"
    assert [site.call("GET", path).status for path in paths] == [200, 200, 412]
