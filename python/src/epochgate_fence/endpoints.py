"""The documents of the three well-known endpoints."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from .database import Stamp
from .errors import ConfigError, Rejected
from .exchange import Answer
from .in_force import InForce
from .keys import File, SigningKey, read_key_set
from .names import CAPABILITY
from .policy import Policy

KEYS, DIRECTORY, NEGOTIATE = (f"/.well-known/federation/{name}" for name in ("jwks.json", "directory", "negotiate"))
MAX_OFFER = 4096


class OwnKeys:
    """The key that we sign with, and those that we publish."""

    def __init__(self, signing_key: File, publish: Sequence[File]) -> None:
        self._paths = Path(signing_key).absolute(), [Path(path).absolute() for path in publish]
        self.signing, self.answer = _read_own_keys(*self._paths)

    def follow(self, kid: str) -> None:
        """Reads the files again if a worker has started with another key. Raises `ConfigError` if they lack it."""
        if kid != self.signing.jwk["kid"]:
            signing, answer = _read_own_keys(*self._paths)
            if kid != signing.jwk["kid"]:
                raise ConfigError(f"a worker has started with another key than {self._paths[0]}; restart this one")
            self.signing, self.answer = signing, answer


def _read_own_keys(signing_key: File, publish: Sequence[File]) -> tuple[SigningKey, Answer]:
    key = SigningKey(signing_key)
    keys = {key.jwk["kid"]: key.jwk}
    for path in publish:
        for kid, other in read_key_set(path).items():
            if keys.setdefault(kid, other.jwk) != other.jwk:
                raise ConfigError(f"{path} has another key with the kid {kid}")
    return key, Answer(200, b"application/jwk-set+json", json.dumps({"keys": list(keys.values())}).encode())


class Directory:
    def __init__(self) -> None:
        self._latest: dict[str, tuple[Stamp, bytes]] = {}

    def answer(self, caller: str, stamp: Stamp, policy: Policy, if_none_match: str) -> Answer:
        # The stamp fixes the policy, and so the document.
        tag = f'"{hashlib.sha256(f"{caller} {stamp.epoch} {stamp.digest}".encode()).hexdigest()[:32]}"'
        headers = [(b"etag", tag.encode())]
        if tag in if_none_match:
            return Answer(304, b"application/json", b"", headers)
        latest = self._latest.get(caller)
        if latest is None or latest[0] != stamp:
            entries = [
                {"name": name, "status": "granted", "policy_epoch": str(stamp.epoch)}
                | ({} if state == "CONVERGED" else {"state": state})
                for name in sorted(policy.capabilities)
                if (state := policy.state(caller, name)) != "DENIED"
            ]
            latest = self._latest[caller] = stamp, json.dumps({"capabilities": entries}).encode()
        return Answer(200, b"application/json", latest[1], headers)


def negotiate(caller: str, stamp: Stamp, in_force: InForce, key: SigningKey, offer: bytes) -> Answer:
    name, nonce = _parse_offer(offer)
    state = in_force.policy.state(caller, name)
    claims: dict[str, object] = {"iss": in_force.org, "aud": caller, "nonce": nonce, "capability": name}
    claims |= {"state": state, "epoch": stamp.epoch, "digest": stamp.digest, "ttl": in_force.bundle_ttl}
    if state != "DENIED":
        claims |= {"policy_epoch": str(stamp.epoch), "terms": in_force.policy.capabilities[name].terms}
    return Answer(200, b"application/jose", key.sign("federation-bundle+jwt", claims))


def _parse_offer(body: bytes) -> tuple[str, str]:
    try:
        match json.loads(body.decode()):
            case {"version": int(version), "capability": str(name), "nonce": str(nonce)} if version is not True:
                if version == 1 and CAPABILITY.fullmatch(name) and 16 <= len(nonce.encode()) <= 256:
                    return name, nonce
    except (ValueError, RecursionError):
        pass
    raise Rejected(400, "bad_offer", "An offer needs version 1, a capability, and a nonce of 16 to 256 bytes.")
