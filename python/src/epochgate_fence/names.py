"""The forms of names, and a tool's name on the wire."""

import hashlib
import re
from urllib.parse import quote, unquote

ORG = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
CAPABILITY = re.compile(r"[!-~]{1,128}")
DISPATCH_ID = re.compile(r"[!-~]{1,64}")
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def wire_name(name: str) -> str | None:
    """The capability of a tool or skill, if it can have one."""
    if not name or UNPRINTABLE.search(name):
        return None
    if _is_kept(name):
        return name
    # No more than this shows, and encoding megabytes would hold up the event loop.
    encoded = quote(name[:129], safe="")
    return encoded if len(encoded) <= 128 else f"{encoded[:62]}%~{hashlib.sha256(name.encode()).hexdigest()}"


def _is_kept(name: str) -> bool:
    while CAPABILITY.fullmatch(name) and not (len(name) == 128 and name[62:64] == "%~"):
        decoded = unquote(name)
        if decoded == name or quote(decoded, safe="") != name:
            return True
        # It is another name's encoding only if that name is not kept.
        name = decoded
    return False
