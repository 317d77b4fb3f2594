"""Callers' keys, tokens' clocks, and making keys."""

import asyncio
import json
import resource
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from conftest import finish_key_reads, token
from make_vectors import ED, KEYS, OTHER
from test_store import command

from epochgate_fence import Caller, Capability, ConfigError, Route, sources


def with_keys(site, keys):
    callers = {"org-a": Caller(keys), "org-c": Caller(site.folder / "a.json")}
    capabilities = {"x": Capability(["org-a", "org-c"])}
    routes = [Route("/work", capability="x")]
    return site.worker(store=site.folder / "own.db", callers=callers, capabilities=capabilities, routes=routes)


@pytest.fixture
def key_server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(server.answer or self.raw_requestline)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.origin = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def serving(*keys):
    return b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps({"keys": [key.jwk for key in keys]}).encode()


@pytest.mark.parametrize("age", [0, 60])
def test_a_key_that_leaves_its_file_stops_working_at_once(site, monkeypatch, age):
    now = time.time() + age
    monkeypatch.setattr(time, "time", lambda: now)
    assert site.dispatch() is None
    (site.folder / "a.json").write_text(json.dumps({"keys": [OTHER.jwk]}))
    assert [site.dispatch(key=key) for key in (ED, OTHER)] == ["unauthenticated", None]


@pytest.mark.parametrize("content", [None, "", '{"keys": ['])
def test_a_key_file_that_cannot_be_read_fails_only_its_caller_until_it_can(site, caplog, content):
    path = site.folder / "own.json"
    path.write_text(json.dumps(KEYS))
    workers = [with_keys(site, path)]
    path.unlink() if content is None else path.write_text(content)
    workers.append(with_keys(site, path))
    assert "own.json" in caplog.text
    for worker in workers:
        assert [site.dispatch(worker, org=org) for org in ("org-a", "org-c")] == ["unauthenticated", None]
    path.write_text(json.dumps(KEYS))
    assert [site.dispatch(worker) for worker in [*workers, with_keys(site, path)]] == [None] * 3


@pytest.mark.parametrize("was_failing", [False, True])
def test_time_asleep_counts_for_keys_from_a_url(site, key_server, monkeypatch, was_failing):
    key_server.answer = serving(ED)
    assert site.dispatch(with_keys(site, key_server.origin)) is None
    if was_failing:
        with monkeypatch.context() as patch:
            patch.setattr(sources, "RETRY", 0)
            key_server.answer = b"HTTP/1.0 500 Down\r\n\r\n"
            assert site.dispatch(key=OTHER) == "unauthenticated"
    key_server.answer, awake = serving(OTHER), time.time() + 8 * 3600
    monkeypatch.setattr(time, "time", lambda: awake)
    assert site.call("GET", "/.well-known/federation/directory").refused == "unauthenticated"


@pytest.mark.parametrize("answer", [b"HTTP/1.0 500 Down\r\n\r\n", None], ids=["an error", "an echo"])
def test_only_the_origin_of_a_keys_url_is_logged_or_stored(site, key_server, caplog, answer):
    key_server.answer = answer
    assert site.dispatch(with_keys(site, f"{key_server.origin}/hunter2/keys?key=hunter2")) == "unauthenticated"
    assert key_server.origin in caplog.text and "hunter2" not in caplog.text
    assert not any(b"hunter2" in path.read_bytes() for path in site.folder.iterdir())


@pytest.mark.parametrize("url", ["http://keys.example/hunter2", "https://me:hunter2/@a", "https://a.example/hunter2 é"])
def test_a_bad_keys_url_is_refused_without_its_secret(site, url):
    with pytest.raises(ConfigError) as refusal:
        with_keys(site, url)
    assert "hunter2" not in f"{refusal.value} {Caller(url)}"


def test_a_look_up_that_hangs_takes_one_thread_and_none_of_the_applications(site, monkeypatch):
    release, look_ups = threading.Event(), []

    def hang(host, *_):
        look_ups.append(host)
        release.wait(10)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    monkeypatch.setattr(sources, "RETRY", 0)
    monkeypatch.setattr(sources, "TIMEOUT", 0.05)
    site.fence = with_keys(site, "https://keys.example/")

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        try:
            assert [(await site.request("POST", "/work")).status for _ in range(3)] == [401] * 3
            await asyncio.wait_for(asyncio.to_thread(int), 5)
        finally:
            release.set()

    asyncio.run(main())
    finish_key_reads()
    assert look_ups == ["keys.example"]


@pytest.mark.parametrize(
    ("error", "cause"),
    [(-120, "starts in 120 s: our clock is behind"), (420, "expired 120 s ago: it is old, our clock")],
)
def test_the_log_says_how_far_the_clocks_differ(site, monkeypatch, caplog, error, cause):
    now = int(time.time())
    monkeypatch.setattr(time, "time", lambda: now)
    signed = [("federation-caller", token())]
    monkeypatch.setattr(time, "time", lambda: now + error)
    assert site.call("GET", "/open", signed, org=None).status == 401
    assert cause in caplog.text


@pytest.mark.parametrize("room", [0, 130], ids=["for neither file", "for the private key alone"])
def test_keygen_on_a_full_disk_leaves_nothing_in_the_way(tmp_path, room):
    failed = subprocess.run(
        [sys.executable, "-B", "-m", "epochgate_fence", "keygen", tmp_path / "new"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        check=False,
    )
    assert (failed.returncode, list(tmp_path.iterdir())) == (1, [])
    assert command("keygen", tmp_path / "new").returncode == 0


def test_keygen_keeps_a_callers_key_set_of_the_same_name(tmp_path):
    (tmp_path / "org-a.jwks.json").write_text("theirs")
    assert command("keygen", tmp_path / "org-a").returncode == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


@pytest.mark.parametrize(("seconds", "refused"), [(1800, None), (7200, "unauthenticated")])
def test_keys_whose_url_is_down_are_trusted_for_an_hour(site, key_server, monkeypatch, seconds, refused):
    key_server.answer = serving(ED)
    assert site.dispatch(with_keys(site, key_server.origin)) is None
    key_server.answer, later = b"HTTP/1.0 500 Down\r\n\r\n", time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: later)
    assert site.call("GET", "/.well-known/federation/directory").refused == refused
