"""A caller's keys, from a file or a URL."""

import asyncio
import ipaddress
import logging
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from .errors import ConfigError
from .keys import MAX_KEY_SET, File, PublicKey, parse_key_set, read_key_set

log = logging.getLogger(__package__)
REFRESH, RETRY, TIMEOUT = 300.0, 10.0, 10.0


class KeyFile:
    def __init__(self, path: File) -> None:
        self._keys = read_key_set(path)
        self.identity: object = {kid: key.jwk for kid, key in self._keys.items()}

    async def get(self, kid: str) -> PublicKey | None:
        return self._keys.get(kid)


class KeyUrl:
    def __init__(self, url: str) -> None:
        try:
            self._url = urlsplit(url)
            self._host, self._port = self._url.hostname or "", self._url.port
        except ValueError as error:
            raise ConfigError(f"the keys URL is not valid: {error}") from None
        if self._url.username is not None:
            raise ConfigError("a keys URL cannot hold a login")
        if not self._host or not (self._url.scheme == "https" or self._url.scheme == "http" and _is_local(self._host)):
            raise ConfigError(f"the keys URL {url} needs https:// and a host; http:// is only for loopback")
        self.identity: object = url
        self._keys: dict[str, PublicKey] = {}
        self._tried, self._failing = float("-inf"), False
        self._reading: asyncio.Task[None] | None = None

    async def get(self, kid: str) -> PublicKey | None:
        known = kid in self._keys
        idle = self._reading is None or self._reading.done()
        if idle and time.monotonic() - self._tried >= (REFRESH if known and not self._failing else RETRY):
            self._reading, idle = asyncio.create_task(self._refresh()), False
        # A site that is down must not hold up the callers whose keys we have.
        if self._reading and not idle and not (known and self._failing):
            await asyncio.shield(self._reading)
        return self._keys.get(kid)

    async def _refresh(self) -> None:
        try:
            self._keys = parse_key_set(await asyncio.wait_for(asyncio.to_thread(self._fetch), TIMEOUT))
            self._failing = False
        except (OSError, HTTPException, ValueError) as error:
            log.warning("cannot read the keys at %s, so the old ones stay: %r", self.identity, error)
            self._failing = True
        self._tried = time.monotonic()

    def _fetch(self) -> bytes:
        deadline, url = time.monotonic() + TIMEOUT, self._url
        connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
        with closing(connect(self._host, self._port or connect.default_port, timeout=TIMEOUT)) as connection:
            connection.request("GET", (url.path or "/") + (f"?{url.query}" if url.query else ""))
            with connection.getresponse() as response:
                if response.status != 200:
                    raise ValueError(f"the status is {response.status}")
                content = b""
                while chunk := response.read1(MAX_KEY_SET):
                    content += chunk
                    if len(content) > MAX_KEY_SET or time.monotonic() > deadline:
                        raise ValueError("it is over 64 KiB or too slow")
                return content


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def key_source(place: File) -> KeyFile | KeyUrl:
    return KeyUrl(place) if isinstance(place, str) and "://" in place else KeyFile(place)
