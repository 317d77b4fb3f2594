"""The documents of the three well-known endpoints."""

import hashlib
import json
from collections.abc import Sequence

from .errors import ConfigError, Rejected
from .exchange import Answer
from .keys import File, SigningKey, read_key_set
from .names import CAPABILITY
from .policy import Policy
from .store import Stamp

KEYS, DIRECTORY, NEGOTIATE = (f"/.well-known/federation/{name}" for name in ("jwks.json", "directory", "negotiate"))
MAX_OFFER = 4096


class Endpoints:
    def __init__(self, org: str, key: SigningKey, publish: Sequence[File], policy: Policy, ttl: int) -> None:
        self._org, self._key, self._policy, self._ttl = org, key, policy, ttl
        keys = {key.jwk["kid"]: key.jwk}
        for path in publish:
            for kid, other in read_key_set(path).items():
                if keys.setdefault(kid, other.jwk) != other.jwk:
                    raise ConfigError(f"{path} has another key with the kid {kid}")
        self.keys = Answer(200, b"application/jwk-set+json", json.dumps({"keys": list(keys.values())}).encode())

    def directory(self, caller: str, stamp: Stamp, if_none_match: str) -> Answer:
        # The stamp fixes the policy, and so the document.
        tag = f'"{hashlib.sha256(f"{caller} {stamp.epoch} {stamp.digest}".encode()).hexdigest()[:32]}"'
        headers = [(b"etag", tag.encode())]
        if tag in if_none_match:
            return Answer(304, b"application/json", b"", headers)
        entries = [
            {"name": name, "status": "granted", "policy_epoch": str(stamp.epoch)}
            | ({} if state == "CONVERGED" else {"state": state})
            for name in sorted(self._policy.capabilities)
            if (state := self._policy.state(caller, name)) != "DENIED"
        ]
        return Answer(200, b"application/json", json.dumps({"capabilities": entries}).encode(), headers)

    def negotiate(self, caller: str, stamp: Stamp, offer: bytes) -> Answer:
        name, nonce = _parse_offer(offer)
        state = self._policy.state(caller, name)
        claims: dict[str, object] = {"iss": self._org, "aud": caller, "nonce": nonce, "capability": name}
        claims |= {"state": state, "epoch": stamp.epoch, "digest": stamp.digest, "ttl": self._ttl}
        if state != "DENIED":
            claims |= {"policy_epoch": str(stamp.epoch), "terms": self._policy.capabilities[name].terms}
        return Answer(200, b"application/jose", self._key.sign("federation-bundle+jwt", claims))


def _parse_offer(body: bytes) -> tuple[str, str]:
    try:
        match json.loads(body.decode()):
            case {"version": int(version), "capability": str(name), "nonce": str(nonce)} if version is not True:
                if version == 1 and CAPABILITY.fullmatch(name) and 16 <= len(nonce.encode()) <= 256:
                    return name, nonce
    except (ValueError, RecursionError):
        pass
    raise Rejected(400, "bad_offer", "An offer needs version 1, a capability, and a nonce of 16 to 256 bytes.")
