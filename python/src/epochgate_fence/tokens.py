"""Caller tokens."""

import json
import re
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import jwt
from jwt.utils import base64url_decode

from .keys import JWS, PublicKey
from .sources import KeyFile, KeyUrl

MAX_TOKEN, MAX_CACHED, LIFETIME, SKEW = 4096, 8192, 300, 60
COMPACT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+", re.ASCII)


class BadToken(Exception):
    """The cause is for the log. The caller is not told."""


class Verified(NamedTuple):
    org: str
    key: PublicKey
    fingerprint: str
    start: float
    end: float


class Tokens:
    def __init__(self, audience: str, sources: Mapping[str, KeyFile | KeyUrl]) -> None:
        self._audience, self._sources = audience, sources
        self._cache: OrderedDict[str, Verified] = OrderedDict()

    async def caller(self, token: str, now: float) -> Verified:
        """The organisation that the token proves, and by which key."""
        known = self._cache.get(token)
        if known is None or await self._sources[known.org].get(known.key.jwk["kid"]) != known.key:
            known = self._cache[token] = await self._verify(token)
            if len(self._cache) > MAX_CACHED:
                self._cache.popitem(last=False)
        if now < known.start - SKEW:
            raise BadToken(
                f"the token of {known.org} starts in {known.start - now:.0f} s: our clock is behind, or theirs is ahead"
            )
        if now > known.end + SKEW:
            raise BadToken(
                f"the token of {known.org} expired {now - known.end:.0f} s ago: it is old, our clock is ahead, or "
                "theirs is behind"
            )
        return known

    async def _verify(self, token: str) -> Verified:
        if len(token) > MAX_TOKEN or not COMPACT.fullmatch(token):
            raise BadToken("Federation-Caller is not one compact JWS of up to 4 KiB")
        header, claims = map(_object, token.split(".")[:2])
        org, kid, audience = claims.get("iss"), header.get("kid"), claims.get("aud")
        if str(header.get("typ")).lower().removeprefix("application/") != "federation-caller+jwt" or "crit" in header:
            raise BadToken("the token has another typ, or a crit")
        if not isinstance(org, str) or org not in self._sources:
            raise BadToken(f"the issuer {org!r:.80} is not one of the callers")
        source = self._sources[org]
        if not isinstance(kid, str) or not (key := await source.get(kid)):
            raise BadToken(f"{org} has no key {kid!r:.80}" + (f": {source.failure}" if source.failure else ""))
        try:
            JWS.decode(token, key.key, key.algorithms)
        except (jwt.PyJWTError, TypeError, ValueError):
            raise BadToken(f"the token is not signed by that key of {org}") from None
        if self._audience not in (audience if isinstance(audience, list) else [audience]):
            raise BadToken(f"the token of {org} is for {audience!r:.80}")
        issued, end = _time(claims.get("iat")), _time(claims.get("exp"))
        if not 0 <= end - issued <= LIFETIME:
            raise BadToken(f"the token of {org} does not last from 0 to {LIFETIME} seconds")
        return Verified(org, key, source.fingerprint(key), max(issued, _time(claims.get("nbf", issued))), end)


def _object(part: str) -> dict[str, Any]:
    try:
        value = json.loads(base64url_decode(part))
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise BadToken("a part of the token is not a JSON object")
    return value


def _time(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < 2**53:
        raise BadToken("the token's iat, exp or nbf is not a time")
    return float(value)
