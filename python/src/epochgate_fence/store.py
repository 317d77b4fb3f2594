"""The epoch and the policy that the workers of one host share."""

import logging
import os
import shlex
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import database
from .database import MAX_EPOCH, Contents, Stamp
from .errors import StoreError
from .grants import Record, Settings
from .keys import File

log = logging.getLogger(__package__)
MAX_NAMED = 10


def bump(store: File, *, publish: bool = False) -> int:
    """Raises the epoch and returns it. From then on, no worker admits a request under an earlier one.

    With `publish`, it also restores the withdrawn grants that the last worker to start asked for, and logs each.
    """
    path, restored = Path(store).absolute(), []
    with _explained(path), database.writing(path, create=database.spare_path(path).exists()) as db:
        stamp, text = _latest(db, path)
        digest = stamp.digest
        if publish and text:
            record = _parse(text)
            restored, record = record.withheld(), record.after_publishing()
            digest, text = record.digest(), record.text()
        epoch = _next(stamp.epoch)
        database.write(db, Contents(Stamp(epoch, digest), text))
    for grant in restored:
        log.info("restored %s", grant)
    return epoch


class Store:
    def __init__(self, path: File, settings: Callable[[], Settings]) -> None:
        """Publishes the settings, under a new epoch if they change anything.

        They are asked for under the write lock, so that a slow start does not publish a key file as it used to be.
        """
        self.path = Path(path).absolute()
        with _explained(self.path), database.writing(self.path, create=True) as db:
            stamp, text = _latest(db, self.path)
            before = _parse(text) if text else Record.first(settings())
            record = before.after_start(settings())
            if stamp.epoch == 0:
                log.info("made a new store at %s; it knows of no earlier epoch or withdrawn grant", self.path)
            digest = record.digest()
            if digest != stamp.digest or record.withdrawn != before.withdrawn or database.was_restored(db, self.path):
                stamp = Stamp(_next(stamp.epoch), digest)
            text = record.text()
            database.write(db, Contents(stamp, text))
        self._known, self._highest = (Contents(stamp, text), record), stamp.epoch
        self._local = threading.local()
        if withheld := record.withheld():
            log.warning(
                "a later policy removed %s%s, and a start restores no grant; if this worker's policy is the right "
                "one, run: %s --publish",
                ", ".join(map(str, withheld[:MAX_NAMED])),
                f" and {len(withheld) - MAX_NAMED} more" if len(withheld) > MAX_NAMED else "",
                _bump_command(self.path),
            )

    def current(self) -> tuple[Stamp, Record]:
        """Always reads the stamp, which makes a bump immediate. With a write-ahead log, it waits for no writer."""
        highest, (contents, record) = self._highest, self._known
        with _explained(self.path):
            db = self._connection()
            if database.read_stamp(db) != contents.stamp:
                contents, record = self._load(db, contents, record)
            if contents.stamp.epoch < (highest := max(highest, self._local.spare_epoch)):
                raise StoreError(f"the epoch fell from {highest}; run: {_bump_command(self.path)}")
        self._known, self._highest = (contents, record), contents.stamp.epoch
        return contents.stamp, record

    def _connection(self) -> sqlite3.Connection:
        local = self._local
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            raise StoreError(f"it is gone; start a worker, or run: {_bump_command(self.path)}") from None
        # A connection must not cross a fork or a thread, or outlast its file.
        opened = os.getpid(), status.st_dev, status.st_ino
        if getattr(local, "opened", None) != opened:
            local.db, local.opened, local.changed = database.connect(self.path, "rw", timeout=0.25), opened, None
        # The file may now be an old copy, of an epoch that is still the last that this worker saw.
        if local.changed != status.st_ctime_ns:
            spare = database.read_spare(self.path)
            local.spare_epoch, local.changed = spare.stamp.epoch if spare else 0, status.st_ctime_ns
        db: sqlite3.Connection = local.db
        return db

    @staticmethod
    def _load(db: sqlite3.Connection, known: Contents, known_record: Record) -> tuple[Contents, Record]:
        with db:
            db.execute("BEGIN")
            contents = database.read(db)
        if (contents.record, contents.stamp.digest) == (known.record, known.stamp.digest):
            return contents, known_record
        record = _parse(contents.record)
        if record.store_id != known_record.store_id:
            raise StoreError("a new store has taken its place; restart this worker")
        if record.digest() != contents.stamp.digest:
            raise StoreError("its digest is not that of its policy; restart this worker")
        return contents, record


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, StoreError) as error:
        raise StoreError(f"cannot use the store {path}: {error}") from error


def _latest(db: sqlite3.Connection, path: Path) -> Contents:
    stored, spare = database.read(db), database.read_spare(path)
    if spare is None or spare.stamp.epoch <= stored.stamp.epoch:
        return stored
    log.warning("%s was lost or rolled back, so it is written again from %s", path, database.spare_path(path))
    return spare


def _parse(text: str) -> Record:
    try:
        return Record.parse(text)
    except (ValueError, TypeError):
        raise StoreError("it holds no valid policy") from None


def _next(epoch: int) -> int:
    # The clock keeps the epoch rising even after both files are lost or restored.
    epoch = max(epoch + 1, time.time_ns() // 1_000_000)
    if epoch > MAX_EPOCH:
        raise StoreError("the epoch is at its limit")
    return epoch


def _bump_command(path: Path) -> str:
    return f"python -m epochgate_fence bump {shlex.quote(str(path))}"
