"""A caller's keys, from a file or a URL."""

import asyncio
import hashlib
import ipaddress
import logging
import os
import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

from .errors import ConfigError
from .keys import MAX_KEY_SET, File, PublicKey, parse_key_set, read_key_set

log = logging.getLogger(__package__)
REFRESH, RETRY, TIMEOUT = 300.0, 10.0, 10.0
# Keys that cannot be read again for this long are dropped: one of them may have been withdrawn.
MAX_AGE = 3600.0
FILE_TIME_STEP = 2.0


class KeyFile:
    """Follows its file. While that cannot be read, the caller has no keys."""

    def __init__(self, path: File) -> None:
        self._path = Path(path).absolute()
        self._keys: dict[str, PublicKey] = {}
        self._version: object = None
        self.failure = ""

    async def get(self, kid: str) -> PublicKey | None:
        self._follow()
        return self._keys.get(kid)

    def fingerprint(self, key: PublicKey) -> str:
        return key.thumbprint

    def fingerprints(self) -> list[str] | None:
        self._follow()
        return None if self.failure else sorted({key.thumbprint for key in self._keys.values()})

    def _follow(self) -> None:
        version = self._settled_version()
        if version and version == self._version:
            return
        try:
            self._keys, self._version, self.failure = read_key_set(self._path), version, ""
        except ConfigError as error:
            if str(error) != self.failure:
                log.error("%s; its caller is refused until that is mended", error)
            self._keys, self._version, self.failure = {}, None, str(error)

    def _settled_version(self) -> object:
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        # File times are coarse, so a second write just after this one might not show in them.
        if abs(time.time() - status.st_ctime) < FILE_TIME_STEP:
            return None
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class KeyUrl:
    """Only the URL's origin is ever shown, since its path or query may hold a secret."""

    def __init__(self, url: str) -> None:
        try:
            self._url = urlsplit(url)
            self._host, self._port = self._url.hostname or "", self._url.port
        except ValueError:
            raise ConfigError("a keys URL has a host or port that is not valid") from None
        if self._url.username is not None:
            raise ConfigError("a keys URL cannot hold a login")
        self._origin = f"{self._url.scheme}://{self._url.netloc}"
        if not self._host or not (self._url.scheme == "https" or self._url.scheme == "http" and _is_local(self._host)):
            raise ConfigError(f"the keys URL at {self._origin} needs https:// and a host; http:// is only for loopback")
        self._target = (self._url.path or "/") + (f"?{self._url.query}" if self._url.query else "")
        if not re.fullmatch(r"[!-~]+", self._target):
            raise ConfigError(f"the keys URL at {self._origin} has a space or is not ASCII; percent-encode it")
        self._fingerprint = f"URL {self._origin} ({hashlib.sha256(url.encode()).hexdigest()[:16]})"
        self._keys: dict[str, PublicKey] = {}
        self._tried = self._read = float("-inf"), float("-inf")
        self._reading: asyncio.Task[None] | None = None
        self._fetching: Future[bytes] | None = None
        self.failure = ""

    async def get(self, kid: str) -> PublicKey | None:
        known, age = kid in self._keys, _age(self._tried)
        idle = self._reading is None or self._reading.done()
        if idle and age >= (REFRESH if known and not self.failure else RETRY):
            self._reading, idle = asyncio.create_task(self._refresh()), False
        # A site that is down must not hold up the callers whose keys we have, unless that news is old.
        if self._reading and not idle and not (known and self.failure and age < REFRESH):
            await asyncio.shield(self._reading)
        return self._keys.get(kid)

    def fingerprint(self, key: PublicKey) -> str:
        return self._fingerprint

    def fingerprints(self) -> list[str]:
        return [self._fingerprint]

    async def _refresh(self) -> None:
        try:
            self._keys = parse_key_set(await asyncio.wait_for(asyncio.wrap_future(self._start_fetch()), TIMEOUT))
            self.failure, self._read = "", (time.monotonic(), time.time())
        except (OSError, HTTPException, ValueError) as error:
            # The text of an `HTTPException` is the server's, and may echo the request.
            cause = type(error).__name__ if isinstance(error, HTTPException) else repr(error)
            self.failure = f"cannot read the keys at {self._origin}: {cause}"
            if _age(self._read) >= MAX_AGE:
                self._keys = {}
            log.warning("%s; the old ones stay for up to an hour", self.failure)
        self._tried = time.monotonic(), time.time()

    def _start_fetch(self) -> Future[bytes]:
        """A look-up that hangs cannot be stopped. So it takes none of the event loop's threads, and gets no twin."""
        if self._fetching is None or self._fetching.done():
            thread = ThreadPoolExecutor(1, "epochgate-keys")
            self._fetching = thread.submit(self._fetch)
            thread.shutdown(wait=False)
        return self._fetching

    def _fetch(self) -> bytes:
        deadline = time.monotonic() + TIMEOUT
        connect = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        with closing(connect(self._host, self._port or connect.default_port, timeout=TIMEOUT)) as connection:
            connection.request("GET", self._target)
            with connection.getresponse() as response:
                if response.status != 200:
                    raise ValueError(f"the status is {response.status}")
                content = b""
                while chunk := response.read1(MAX_KEY_SET):
                    content += chunk
                    if len(content) > MAX_KEY_SET or time.monotonic() > deadline:
                        raise ValueError("it is over 64 KiB or too slow")
                return content


def _age(since: tuple[float, float]) -> float:
    # The monotonic clock stops while the machine sleeps, and the wall clock can be set back.
    return max(time.monotonic() - since[0], time.time() - since[1])


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def key_source(place: File) -> KeyFile | KeyUrl:
    return KeyUrl(place) if isinstance(place, str) and "://" in place else KeyFile(place)
