"""The epoch, in a SQLite file that the workers of one host share."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from .errors import StoreError
from .keys import File

APPLICATION_ID, VERSION = 0x45474650, 1
MAX_EPOCH, PATIENCE = 10**15 - 1, 10.0


class Stamp(NamedTuple):
    epoch: int
    digest: str


def bump(store: File) -> int:
    """Raises the epoch and returns it. From then on, no worker admits a request under an earlier one."""
    with _writing(Path(store).absolute(), create=False) as db:
        return _advance(db, _read(db))


class Store:
    def __init__(self, path: File, digest: str) -> None:
        """Makes `digest` the current policy, under a new epoch unless it already is."""
        self.path, self._digest = Path(path).absolute(), digest
        self._local = threading.local()
        with _writing(self.path, create=True) as db:
            if (stored := _read(db)).digest != digest:
                _advance(db, Stamp(stored.epoch, digest))
            self._file, self._highest = self._identity(), stored.epoch

    def stamp(self) -> Stamp:
        """Never cached, which is what makes a bump immediate. With a write-ahead log, it waits for no writer."""
        highest = self._highest
        try:
            if self._identity() != self._file:
                raise StoreError("the file was replaced; restart this worker")
            # A connection must not cross a fork or a thread.
            if getattr(self._local, "pid", None) != os.getpid():
                self._local.db, self._local.pid = _connect(self.path, "rw", timeout=0.25), os.getpid()
            stamp = _read(self._local.db)
            if stamp.epoch < highest:
                raise StoreError(f"the epoch fell from {highest}; bump it")
            if stamp.digest != self._digest:
                raise StoreError("another worker has started with a different policy; restart this one")
        except (sqlite3.Error, OSError, StoreError) as error:
            raise StoreError(f"cannot use the store {self.path}: {error}") from error
        self._highest = stamp.epoch
        return stamp

    def _identity(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_dev, status.st_ino


def _connect(path: Path, mode: str, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode={mode}", timeout, isolation_level=None, uri=True)


@contextmanager
def _writing(path: Path, create: bool) -> Iterator[sqlite3.Connection]:
    try:
        if not (needed := path.parent if create else path).exists():
            raise StoreError(f"{needed} does not exist")
        with closing(_connect(path, "rwc" if create else "rw", PATIENCE)) as db:
            db.execute("PRAGMA synchronous = FULL")
            db.execute("BEGIN IMMEDIATE")
            if create and not db.execute("SELECT 1 FROM sqlite_master").fetchall():
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(
                    "CREATE TABLE stamp (version INTEGER NOT NULL, epoch INTEGER NOT NULL, digest TEXT NOT NULL)"
                )
                db.execute("INSERT INTO stamp VALUES (?, 0, '')", [VERSION])
            if db.execute("PRAGMA application_id").fetchall() != [(APPLICATION_ID,)]:
                raise StoreError("it is not a store of epochgate-fence")
            yield db
            db.execute("COMMIT")
            if create:
                _use_log(db)
    except (sqlite3.Error, OSError, StoreError) as error:
        raise StoreError(f"cannot use the store {path}: {error}") from error


def _use_log(db: sqlite3.Connection) -> None:
    # SQLite does not always wait for this lock, and workers start together.
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _read(db: sqlite3.Connection) -> Stamp:
    # The version is in the row so that running workers see an upgrade too.
    match db.execute("SELECT * FROM stamp").fetchall():
        case [(int(version), *_)] if version > VERSION:
            raise StoreError(f"it has version {version}, and this package knows {VERSION}; upgrade epochgate-fence")
        case [(_, int(epoch), str(digest))] if 0 <= epoch <= MAX_EPOCH:
            return Stamp(epoch, digest)
    raise StoreError("it holds no valid epoch")


def _advance(db: sqlite3.Connection, stamp: Stamp) -> int:
    # The clock keeps the epoch rising even after the file is lost or restored.
    epoch = max(stamp.epoch + 1, time.time_ns() // 1_000_000)
    if epoch > MAX_EPOCH:
        raise StoreError("the epoch is at its limit")
    db.execute("UPDATE stamp SET epoch = ?, digest = ?", [epoch, stamp.digest])
    return epoch
