"""Workers that share a store, and start at different times with different arguments."""

import json

import pytest
from make_vectors import ED, KEYS, OTHER
from test_store import command

from epochgate_fence import Caller, Capability, Route
from epochgate_fence.keys import new_key

ROUTES = [Route("/work", capability="x"), Route("/open", gated=False)]


def start(site, listed=("org-a", "org-c"), state="CONVERGED", own="CONVERGED", keys="a.json", **changes):
    """`own` is the state of org-a, or None to leave it out."""
    callers = {"org-c": Caller(site.folder / "a.json")} | ({"org-a": Caller(site.folder / keys, own)} if own else {})
    settings = {"callers": callers, "capabilities": {"x": Capability(listed, state)}, "routes": ROUTES}
    return site.worker(store=site.folder / "shared.db", **settings | changes)


def test_work_goes_on_when_a_key_file_gains_a_key_and_one_worker_is_replaced(site):
    workers, stamp = [site.worker() for _ in range(4)], site.stamp()
    (site.folder / "a.json").write_text(json.dumps({"keys": [*KEYS["keys"], OTHER.jwk]}))
    workers[0] = site.worker()
    assert [site.dispatch(worker, key) for worker in workers for key in (ED, OTHER)] == [None] * 8
    assert site.stamp() == stamp


def test_work_goes_on_when_the_signing_key_is_replaced_and_then_one_worker(site):
    old, before = site.fence, site.bundle()["epoch"]
    (site.folder / "b.key").write_bytes(new_key())
    site.fence = site.worker()
    keys = site.call("GET", "/.well-known/federation/jwks.json").body
    site.fence = old
    assert site.call("GET", "/.well-known/federation/jwks.json").body == keys
    assert site.bundle()["epoch"] > before
    assert site.dispatch() is None


def test_a_worker_without_the_new_signing_key_signs_nothing_and_works_on(site):
    (site.folder / "new.key").write_bytes(new_key())
    site.worker(signing_key=site.folder / "new.key")
    assert (site.negotiate().refused, site.dispatch()) == ("unavailable", None)


def test_running_workers_take_on_the_policy_of_a_later_start(site):
    site.fence = start(site, listed=["org-c"])
    assert site.dispatch() == "denied"
    start(site, capabilities={"x": Capability(["org-a"], terms={"region": "us"})}, bundle_ttl=7)
    assert [site.dispatch(org=org) for org in ("org-a", "org-c")] == [None, "denied"]
    assert (site.bundle()["terms"], site.bundle()["ttl"]) == ({"region": "us"}, 7)


def test_a_changed_route_stops_only_that_route_at_running_workers(site):
    site.fence = start(site)
    start(site, routes=[Route("/work", capability="x"), Route("/open", capability="x")])
    assert (site.call("GET", "/open").refused, site.dispatch()) == ("unavailable", None)


@pytest.mark.parametrize(
    ("revocation", "refusal", "named"),
    [
        ({"listed": ["org-c"]}, "denied", "the use of x by org-a"),
        ({"listed": ["org-c"], "own": None}, "denied", "the caller org-a"),
        ({"own": "DENIED"}, "denied", "the caller org-a"),
        ({"own": "DEGRADED"}, "pending", "the state CONVERGED of the caller org-a"),
        ({"state": "DENIED"}, "denied", "the capability x"),
        ({"state": "PENDING"}, "pending", "the state CONVERGED of the capability x"),
        ({"capabilities": {}, "routes": []}, "denied", "the capability x"),
        ({"keys": "other.json"}, "unauthenticated", f"the key {ED.thumbprint} of org-a"),
    ],
)
def test_only_publishing_restores_what_a_later_policy_removed(site, caplog, revocation, refusal, named):
    (site.folder / "other.json").write_text(json.dumps({"keys": [OTHER.jwk]}))
    running = start(site)
    start(site, **revocation)
    restarted = start(site)
    assert site.dispatch(restarted) in (refusal, "unauthenticated" if "own" in revocation else refusal)
    assert named in caplog.text and f"bump {site.folder}/shared.db --publish" in caplog.text
    restarted.bump()
    assert None not in [site.dispatch(worker) for worker in (running, restarted, start(site, bundle_ttl=7))]
    assert not site.ran

    assert f"restored {named}" in command("bump", "--publish", site.folder / "shared.db").stderr
    assert [site.dispatch(worker) for worker in (running, restarted, start(site))] == [None] * 3


def test_an_old_worker_that_restarts_stops_no_other_work(site):
    start(site)
    new = start(site, listed=["org-c"])
    site.fence = start(site)
    stamp = site.stamp()
    assert [site.dispatch(new, org=org) for org in ("org-a", "org-c")] == ["denied", None]
    assert (site.stamp(), site.bundle()["state"]) == (stamp, "DENIED")


def test_a_revert_takes_away_and_restores_nothing(site):
    start(site, listed=["org-a"])
    later = start(site, listed=["org-c"])
    start(site, listed=["org-a"])
    assert [site.dispatch(later, org=org) for org in ("org-a", "org-c")] == ["denied", "denied"]
    later.bump(publish=True)
    assert [site.dispatch(later, org=org) for org in ("org-a", "org-c")] == [None, "denied"]


@pytest.mark.parametrize("first", [{"listed": ["org-c"], "own": None}, {"state": "PENDING"}, {"own": "DENIED"}])
def test_a_restart_grants_what_was_never_removed(site, first):
    start(site, **first)
    assert site.dispatch(start(site)) is None
