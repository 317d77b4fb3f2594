"""Our signing key, and the key sets of others."""

import hashlib
import json
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from jwt.algorithms import ECAlgorithm, OKPAlgorithm
from jwt.utils import base64url_encode

from .errors import ConfigError

File = str | PathLike[str]
MAX_KEY_SET = 64 * 1024
ALGORITHMS = {("OKP", "Ed25519"): ("EdDSA", "Ed25519"), ("EC", "P-256"): ("ES256",)}

JWS = jwt.PyJWS(algorithms=["EdDSA", "ES256"])
JWS.register_algorithm("Ed25519", OKPAlgorithm())


@dataclass(frozen=True)
class PublicKey:
    jwk: dict[str, str]
    algorithms: tuple[str, ...]
    thumbprint: str
    key: Any = field(compare=False)


def read_file(path: File, what: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_KEY_SET + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {what} at {path}: {error.strerror}") from None
    if len(content) > MAX_KEY_SET:
        raise ConfigError(f"{path} is over 64 KiB, so it cannot be {what}")
    return content.removeprefix(b"\xef\xbb\xbf")


def read_key_set(path: File) -> dict[str, PublicKey]:
    content = read_file(path, "a JWKS")
    try:
        return parse_key_set(content)
    except ValueError as error:
        raise ConfigError(f"{path} is not a usable JWKS: {error}") from None


def parse_key_set(content: bytes) -> dict[str, PublicKey]:
    """The usable keys by `kid`. Raises `ValueError` if the set is invalid."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    entries = document.get("keys") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise ValueError('it has no list of "keys"')  # noqa: TRY004
    keys: dict[str, PublicKey] = {}
    ambiguous = set()
    for entry in (entry for entry in entries if isinstance(entry, dict)):
        if "d" in entry or "k" in entry:
            raise ValueError("it holds a private key")
        if (key := _public_key(entry)) and keys.setdefault(key.jwk["kid"], key) != key:
            ambiguous.add(key.jwk["kid"])
    keys = {kid: key for kid, key in keys.items() if kid not in ambiguous}
    if entries and not keys:
        raise ValueError("it has no Ed25519 or P-256 signing key with a kid of its own")
    return keys


def _public_key(entry: dict[str, Any]) -> PublicKey | None:
    try:
        algorithms = ALGORITHMS[entry["kty"], entry["crv"]]
        jwk = {name: entry[name] for name in ("crv", "kty", "x", "y")[: 4 if entry["kty"] == "EC" else 3]}
        key = jwt.PyJWK(jwk, algorithms[0]).key
    except (KeyError, TypeError, ValueError, jwt.PyJWTError):
        return None
    thumbprint = base64url_encode(hashlib.sha256(json.dumps(jwk, separators=(",", ":")).encode()).digest())
    kid = entry.get("kid", thumbprint.decode())
    if (
        not isinstance(kid, str)
        or entry.get("use", "sig") != "sig"
        or entry.get("alg", algorithms[0]) not in algorithms
    ):
        return None
    return PublicKey(jwk | {"kid": kid, "alg": algorithms[0], "use": "sig"}, algorithms, thumbprint.decode(), key)


def new_key() -> bytes:
    return ed25519.Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


class SigningKey:
    def __init__(self, path: File) -> None:
        content = read_file(path, "the signing key")
        try:
            key = serialization.load_pem_private_key(content, None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise ConfigError(f"the signing key {path} is not an unencrypted private key in PEM") from None
        if isinstance(key, ed25519.Ed25519PrivateKey):
            public = _public_key(OKPAlgorithm.to_jwk(key.public_key(), as_dict=True))
        elif isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1):
            public = _public_key(ECAlgorithm.to_jwk(key.public_key(), as_dict=True))
        else:
            raise ConfigError(f"the signing key {path} is neither Ed25519 nor P-256")
        assert public
        self._key, self.jwk = key, public.jwk

    def sign(self, typ: str, claims: dict[str, object]) -> bytes:
        header = {"typ": typ, "kid": self.jwk["kid"]}
        payload = json.dumps(claims, ensure_ascii=False, separators=(",", ":")).encode()
        return JWS.encode(payload, self._key, self.jwk["alg"], header).encode()
