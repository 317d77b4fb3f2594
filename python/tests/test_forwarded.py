import pytest

NAMES = "x-forwarded-for", "X-Forwarded-User", "x_forwarded_host", "forwarded", "x-real-ip", "true-client-ip"
NAMES += "remote-user", "x-auth-request-email", "x-scheme"
CLAIMS = [(name, "claimed") for name in NAMES]


def seen(site, client, path="/open"):
    assert site.call("GET", path, CLAIMS, client=client and (client, 4711)).status == 200
    return {name.decode(): value.decode() for name, value in site.ran[-1][0] if not name.startswith(b"federation-")}


@pytest.mark.parametrize("path", ["/open", "/health"])
@pytest.mark.parametrize(("client", "node"), [("192.0.2.7", "192.0.2.7"), ("2001:db8::7", '"[2001:db8::7]"')])
def test_the_true_address_replaces_what_a_caller_claims(site, path, client, node):
    assert seen(site, client, path) == {"x-forwarded-for": client, "x-real-ip": client, "forwarded": f"for={node}"}


@pytest.mark.parametrize("client", [None, "not an address"])
def test_without_an_address_the_claims_are_only_removed(site, client):
    assert seen(site, client) == {}


def test_only_trusted_proxies_are_believed(site):
    site.fence = site.worker(trusted_proxies=["10.0.0.0/8", "::1", "unix"])
    clients = ["10.1.2.3", "::ffff:10.1.2.3", "::1", None, "192.0.2.7", "not an address"]
    assert [seen(site, client) == dict(CLAIMS) for client in clients] == [True] * 4 + [False] * 2
