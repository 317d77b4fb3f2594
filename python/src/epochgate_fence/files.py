"""Writing a file so that a crash or a full disk leaves all of it or none."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def write_whole(path: Path, content: bytes, mode: int, *, replace: bool, owner: tuple[int, int] | None = None) -> None:
    """Without `replace`, raises `FileExistsError` if the file is there."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.chmod(draft, mode)
        if owner and hasattr(os, "chown"):
            with suppress(PermissionError):
                os.chown(draft, *owner)
        (os.replace if replace else _add)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    # Windows cannot open a folder, and some file systems cannot sync one.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _add(draft: str, path: Path) -> None:
    try:
        os.link(draft, path)
    except OSError:
        if os.path.lexists(path):
            raise
        # This file system has no hard links.
        os.replace(draft, path)
