"""The store's files: a SQLite database, and beside it a spare copy that outlasts the database's loss or rollback."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from .errors import StoreError
from .files import write_whole

APPLICATION_ID, VERSION = 0x45474650, 1
MAX_EPOCH, PATIENCE = 10**15 - 1, 10.0


class Stamp(NamedTuple):
    epoch: int
    digest: str


class Contents(NamedTuple):
    stamp: Stamp
    record: str
    """Empty until a worker has started."""


def connect(path: Path, mode: str, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode={mode}", timeout, isolation_level=None, uri=True)


def read_stamp(db: sqlite3.Connection) -> Stamp:
    # The version is in the row so that running workers see an upgrade too.
    match db.execute("SELECT * FROM stamp").fetchall():
        case [(int(version), *_)] if version > VERSION:
            raise StoreError(f"it has version {version}, and this package knows {VERSION}; upgrade epochgate-fence")
        case [(_, int(epoch), str(digest))] if 0 <= epoch <= MAX_EPOCH:
            return Stamp(epoch, digest)
    raise StoreError("it holds no valid epoch")


def read(db: sqlite3.Connection) -> Contents:
    """Needs a transaction."""
    match db.execute("SELECT record FROM policy").fetchall():
        case [(str(record),)]:
            return Contents(read_stamp(db), record)
    raise StoreError("it holds no valid policy")


def write(db: sqlite3.Connection, contents: Contents) -> None:
    db.execute("UPDATE stamp SET epoch = ?, digest = ?", contents.stamp)
    db.execute("UPDATE policy SET record = ?", [contents.record])


def spare_path(path: Path) -> Path:
    # Workers may name one store through different links.
    return Path(f"{os.path.realpath(path)}.spare")


def read_spare(path: Path) -> Contents | None:
    """Its epoch is never above the database's, unless the database was lost or rolled back."""
    spare = spare_path(path)
    try:
        match json.loads(spare.read_bytes()):
            case [[int(epoch), str(digest)], str(record)]:
                return Contents(Stamp(epoch, digest), record)
    except FileNotFoundError:
        return None
    except ValueError:
        pass
    raise StoreError(f"{spare} is damaged; move it away")


def was_restored(db: sqlite3.Connection, path: Path) -> bool:
    """Whether the spare is another file than the one that this database last wrote, as after a restore of both."""
    return db.execute("SELECT spare FROM policy").fetchall() != [(_spare_mark(path),)]


@contextmanager
def writing(path: Path, create: bool) -> Iterator[sqlite3.Connection]:
    """One transaction, after which the spare is brought up to date."""
    if not (needed := path.parent if create else path).exists():
        raise StoreError(f"{needed} does not exist")
    with closing(connect(path, "rwc" if create else "rw", PATIENCE)) as db:
        db.execute("PRAGMA synchronous = FULL")
        db.execute("BEGIN IMMEDIATE")
        _prepare(db, path, create)
        yield db
        db.execute("COMMIT")
        _use_log(db)
        _update_spare(db, path)
        # A log that is left would be applied to any file that takes the database's place.
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _prepare(db: sqlite3.Connection, path: Path, create: bool) -> None:
    if create and not db.execute("SELECT 1 FROM sqlite_master").fetchall():
        # Workers of a deleted database keep the index of its log alive.
        Path(f"{os.path.realpath(path)}-shm").unlink(missing_ok=True)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute("CREATE TABLE stamp (version INTEGER NOT NULL, epoch INTEGER NOT NULL, digest TEXT NOT NULL)")
        db.execute("INSERT INTO stamp VALUES (?, 0, '')", [VERSION])
    if db.execute("PRAGMA application_id").fetchall() != [(APPLICATION_ID,)]:
        raise StoreError("it is not a store of epochgate-fence")
    read_stamp(db)
    db.execute("CREATE TABLE IF NOT EXISTS policy (spare TEXT NOT NULL, record TEXT NOT NULL)")
    db.execute("INSERT INTO policy SELECT '', '' WHERE NOT EXISTS (SELECT 1 FROM policy)")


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


def _update_spare(db: sqlite3.Connection, path: Path) -> None:
    # Under the write lock, so that a slow writer cannot put an older spare over a newer one.
    db.execute("BEGIN IMMEDIATE")
    if (contents := read(db)) != read_spare(path):
        # The workers must be able to read it after root has bumped.
        like = path.stat()
        owner = like.st_uid, like.st_gid
        write_whole(spare_path(path), json.dumps(contents).encode(), like.st_mode & 0o666, replace=True, owner=owner)
        db.execute("UPDATE policy SET spare = ?", [_spare_mark(path)])
    db.execute("COMMIT")


def _spare_mark(path: Path) -> str:
    try:
        status = spare_path(path).stat()
    except FileNotFoundError:
        return ""
    # No tool that copies files can keep the time of the inode's last change.
    return f"{status.st_ino} {status.st_ctime_ns}"
