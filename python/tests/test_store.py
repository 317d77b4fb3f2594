import logging
import multiprocessing
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from epochgate_fence import Capability, Route, StoreError
from epochgate_fence.keys import new_key


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "epochgate_fence", *arguments], capture_output=True, text=True, check=False
    )


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


def epoch(site):
    return int(site.stamp()[0][1])


def test_a_bump_from_another_process_holds_at_once(site):
    old = site.stamp()
    assert site.call("POST", "/work", old).status == 200
    new = command("bump", site.folder / "epoch.db").stdout.strip()
    answer = site.call("POST", "/work", old)
    assert (answer.refused, answer.headers["federation-epoch"], len(site.ran)) == ("stale", new, 1)


def test_a_mistyped_path_is_not_a_bump(tmp_path):
    result = command("bump", tmp_path / "typo.db")
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "typo.db does not exist" in result.stderr


def test_only_a_change_raises_the_epoch(site):
    first = epoch(site)
    site.fence = site.worker()
    assert epoch(site) == first
    (site.folder / "b.key").write_bytes(new_key())
    site.fence = site.worker()
    second = epoch(site)
    site.fence = site.worker(routes=[Route("/other", capability="x")])
    assert first < second < epoch(site)


def test_a_worker_admits_nothing_on_a_route_that_a_later_start_changed(site):
    old, stamp = site.fence, site.stamp()
    site.fence = site.worker(routes=[])
    stamps = stamp, site.stamp()
    site.fence = old
    assert [site.call("POST", "/work", stamp).refused for stamp in stamps] == ["unavailable"] * 2


@pytest.mark.parametrize(
    "damage",
    ["DROP TABLE stamp", "DELETE FROM stamp", "UPDATE stamp SET version = 2", "UPDATE stamp SET epoch = 1", None],
)
def test_a_failed_store_is_unavailable(site, damage):
    stamp, path = site.stamp(), site.folder / "epoch.db"
    sql(path, damage) if damage else path.unlink()
    answer = site.call("POST", "/work", stamp)
    assert (answer.status, answer.refused, site.ran) == (503, "unavailable", [])
    assert site.call("POST", "/.well-known/federation/negotiate").status == 503


def test_a_replaced_store_stops_the_workers_of_the_old_one(site):
    stamp = site.stamp()
    for path in site.folder.glob("epoch.db*"):
        path.unlink()
    assert site.worker().bump() > int(stamp[0][1])
    assert site.call("POST", "/work", stamp).refused == "unavailable"


def back_up(site):
    with closing(sqlite3.connect(site.folder / "epoch.db")) as db, closing(sqlite3.connect(site.folder / "old")) as old:
        db.backup(old)


@pytest.mark.parametrize("loss", ["deleted", "moved over", "copied over"])
@pytest.mark.parametrize("step", ["start", "bump"])
def test_a_revocation_and_the_epoch_outlast_the_database(site, loss, step):
    idle, path = site.fence, site.folder / "epoch.db"
    assert site.dispatch() is None
    back_up(site)
    assert site.dispatch(site.worker(capabilities={name: Capability([]) for name in ("x", "held", "shut")})) == "denied"
    busy, before = site.fence, epoch(site)
    if loss == "deleted":
        path.unlink()
    else:
        subprocess.run(["mv" if loss == "moved over" else "cp", site.folder / "old", path], check=True)
    assert site.dispatch(idle) in ("unavailable", "denied")
    if step == "start":
        assert site.dispatch(site.worker()) == "denied"
    else:
        assert command("bump", path).returncode == 0
    assert [site.dispatch(worker) for worker in (idle, busy)] == ["denied"] * 2
    assert epoch(site) > before


def test_a_start_on_a_restored_folder_raises_the_epoch(site, tmp_path_factory):
    restored = tmp_path_factory.mktemp("backup")
    shutil.copytree(site.folder, restored, dirs_exist_ok=True)
    shown = site.fence.bump()
    # Epochs follow the clock, in milliseconds.
    time.sleep(0.01)
    site.fence = site.worker(store=restored / "epoch.db")
    assert epoch(site) > shown


def test_a_wholly_new_store_is_logged(site, caplog):
    caplog.set_level(logging.INFO)
    for _ in "new", "known":
        site.worker(store=site.folder / "new.db")
    assert caplog.text.count("made a new store") == 1


def test_a_store_that_holds_only_a_stamp_opens_and_its_epoch_rises(site):
    for statement in (
        "PRAGMA application_id = 1162298960",
        "CREATE TABLE stamp (version INTEGER NOT NULL, epoch INTEGER NOT NULL, digest TEXT NOT NULL)",
        f"INSERT INTO stamp VALUES (1, {10**14}, 'sha256:00')",
        "PRAGMA journal_mode = WAL",
    ):
        sql(site.folder / "first.db", statement)
    assert command("bump", site.folder / "first.db").stdout == f"{10**14 + 1}\n"
    assert site.dispatch(site.worker(store=site.folder / "first.db")) is None
    assert epoch(site) == 10**14 + 2


def test_the_epoch_rises_when_the_clock_is_behind(site):
    sql(site.folder / "epoch.db", f"UPDATE stamp SET epoch = {10**15 - 2}")
    assert site.fence.bump() == 10**15 - 1
    with pytest.raises(StoreError, match="limit"):
        site.fence.bump()


def test_a_newer_or_foreign_store_is_refused(site):
    sql(site.folder / "epoch.db", "UPDATE stamp SET version = 2")
    sql(site.folder / "other.db", "CREATE TABLE other (x)")
    for name, cause in ("epoch.db", "upgrade"), ("other.db", "not a store"), ("a.json", "not a database"):
        with pytest.raises(StoreError, match=cause):
            site.worker(store=site.folder / name)


def start_and_bump(site):
    site.fence = site.worker()
    return [(site.fence.bump(), epoch(site)) for _ in range(20)]


def test_workers_that_start_and_bump_together_never_share_an_epoch(site):
    site.fence = None
    for path in site.folder.glob("epoch.db*"):
        path.unlink()
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pairs = [pair for run in pool.map(start_and_bump, [site] * 4) for pair in run]
    assert len({bumped for bumped, _ in pairs}) == 80
    assert all(seen >= bumped for bumped, seen in pairs)
