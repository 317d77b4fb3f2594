"""Prints tests/data/protocol.json. Each expected answer is written here, and none is computed by an implementation.

The keys come from fixed seeds and protect nothing.
"""

import base64
import hashlib
import json

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils

NOW = 1798200000
NONCE = "pV3n0cQ8sLxw2Hk7TtBf5yRjA9mZe1Ud"


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def changed(base, **changes):
    """`...` removes a member."""
    return {name: value for name, value in (base | changes).items() if value is not ...}


class Key:
    def __init__(self, kid, alg="EdDSA"):
        self.alg, self.kid, seed = alg, kid, hashlib.sha256(f"test vector {kid}".encode()).digest()
        if alg == "EdDSA":
            self.key = ed25519.Ed25519PrivateKey.from_private_bytes(seed)
            self.jwk = {"kty": "OKP", "crv": "Ed25519", "x": b64(self.key.public_key().public_bytes_raw())}
        else:
            self.key = ec.derive_private_key(int.from_bytes(seed), ec.SECP256R1())
            point = self.key.public_key().public_numbers()
            self.jwk = {"kty": "EC", "crv": "P-256", "x": b64(point.x.to_bytes(32)), "y": b64(point.y.to_bytes(32))}
        self.d = b64(seed)
        self.thumbprint = b64(hashlib.sha256(compact(dict(sorted(self.jwk.items()))).encode()).digest())
        self.jwk["kid"] = kid

    def sign(self, kind, claims, **header):
        header = changed({"alg": self.alg, "typ": f"federation-{kind}+jwt", "kid": self.kid}, **header)
        message = f"{b64(compact(header).encode())}.{b64(compact(claims).encode())}"
        if self.alg == "EdDSA":
            return f"{message}.{b64(self.key.sign(message.encode()))}"
        der = self.key.sign(message.encode(), ec.ECDSA(hashes.SHA256(), deterministic_signing=True))
        return f"{message}.{b64(b''.join(half.to_bytes(32) for half in utils.decode_dss_signature(der)))}"


ED, P256, OTHER = Key("ed"), Key("p256", "ES256"), Key("other")
KEYS = {"keys": [ED.jwk, P256.jwk]}


def table(columns, *rows):
    return [dict(zip(columns.split(), row, strict=True)) for row in rows]


def names():
    def cut(name, start):
        return name, f"{start[:62]}%~{hashlib.sha256(name.encode()).hexdigest()}"

    like_a_cut = "a" * 62 + "%~" + "0" * 64
    return table(
        "name capability",
        *((name, name) for name in ("summarize.document", "resources/read", "100%", "a%2fb", "a%2Fb", "a" * 128)),
        ("Get Weather", "Get%20Weather"),
        ("a b/c~d", "a%20b%2Fc~d"),
        ("天気", "%E5%A4%A9%E6%B0%97"),
        ("Get%20Weather", "Get%2520Weather"),
        ("Get%2520Weather", "Get%252520Weather"),
        cut("a" * 129, "a" * 62),
        cut("天" * 15, "%E5%A4%A9" * 15),
        cut(like_a_cut, "a" * 62),
        ("", None),
        ("a\n", None),
    )


def key_sets():
    rsa = {"kty": "RSA", "kid": "rsa", "n": "AQAB", "e": "AQAB"}
    rows = [
        ("both kinds", [ED.jwk, P256.jwk], ["ed", "p256"]),
        ("no keys", [], []),
        ("no kid", [changed(ED.jwk, kid=...), changed(P256.jwk, kid=...)], [ED.thumbprint, P256.thumbprint]),
        ("unknown members", [changed(ED.jwk, use="sig", note=1)], ["ed"]),
        ("another kind is skipped", [rsa, ED.jwk], ["ed"]),
        ("a key for encryption is skipped", [changed(P256.jwk, use="enc"), ED.jwk], ["ed"]),
        ("a short key is skipped", [changed(OTHER.jwk, x="AAAA"), ED.jwk], ["ed"]),
        ("an entry that is no object is skipped", [7, ED.jwk], ["ed"]),
        ("two keys with one kid are skipped", [ED.jwk, changed(OTHER.jwk, kid="ed"), P256.jwk], ["p256"]),
        ("one key twice", [ED.jwk, ED.jwk], ["ed"]),
        ("none usable", [rsa], None),
        ("a private key", [ED.jwk, changed(OTHER.jwk, d=OTHER.d)], None),
    ]
    rows = [(about, {"keys": keys}, kids) for about, keys, kids in rows]
    return table("about jwks kids", *rows, ("no list", {}, None), ("a bare key", ED.jwk, None))


def tokens():
    base = {"iss": "org-a", "aud": "org-b", "iat": NOW, "exp": NOW + 300}

    def token(key=ED, header=None, **claims):
        return key.sign("caller", changed(base, **claims), **header or {})

    cases = table(
        "about token now valid",
        ("Ed25519", token(), NOW, True),
        ("P-256", token(P256), NOW, True),
        ("the alg of RFC 9864", token(header={"alg": "Ed25519"}), NOW, True),
        ("a list of audiences", token(aud=["org-c", "org-b"]), NOW, True),
        ("an unknown claim", token(note=1), NOW, True),
        ("expired, within the skew", token(), NOW + 359, True),
        ("expired", token(), NOW + 361, False),
        ("early, within the skew", token(), NOW - 59, True),
        ("early", token(), NOW - 61, False),
        ("nbf within the skew", token(nbf=NOW + 59), NOW, True),
        ("nbf ahead", token(nbf=NOW + 61), NOW, False),
        ("lives too long", token(exp=NOW + 301), NOW, False),
        ("ends before it begins", token(exp=NOW - 1), NOW, False),
        ("typ as a media type", token(header={"typ": "application/Federation-Caller+JWT"}), NOW, True),
        ("padded", token() + "==", NOW, False),
        ("no exp", token(exp=...), NOW, False),
        ("no iat", token(iat=...), NOW, False),
        ("exp as text", token(exp=str(NOW + 300)), NOW, False),
        ("another audience", token(aud="org-c"), NOW, False),
        ("an audience that only contains ours", token(aud="org-bb"), NOW, False),
        ("no audience", token(aud=...), NOW, False),
        ("another issuer", token(iss="org-c"), NOW, False),
        ("a bundle's typ", ED.sign("bundle", base), NOW, False),
        ("no typ", token(header={"typ": ...}), NOW, False),
        ("no kid", token(header={"kid": ...}), NOW, False),
        ("an unknown kid", token(OTHER), NOW, False),
        ("signed by another key", token(OTHER, {"kid": "ed"}), NOW, False),
        ("an alg that is not the key's", token(header={"alg": "ES256"}), NOW, False),
        ("alg none", token(header={"alg": "none"}).rpartition(".")[0] + ".", NOW, False),
        ("a critical extension", token(header={"crit": ["x"], "x": 1}), NOW, False),
        ("over 4 KiB", token(note="a" * 4096), NOW, False),
        ("not a JWS", "a.b", NOW, False),
    )
    return {"keys": KEYS, "issuer": "org-a", "audience": "org-b", "cases": cases}


def bundles():
    offer = {"version": 1, "capability": "x", "nonce": NONCE}
    base = {"iss": "org-b", "aud": "org-a", "nonce": NONCE, "capability": "x", "state": "CONVERGED"}
    base |= {"epoch": 42, "digest": "d", "policy_epoch": "7", "ttl": 300}

    def bundle(key=ED, **claims):
        return key.sign("bundle", changed(base, **claims))

    cases = table(
        "about jws valid",
        ("Ed25519", bundle(), True),
        ("P-256", bundle(P256), True),
        ("terms", bundle(terms={"data_residency": "eu"}), True),
        ("an integer policy epoch", bundle(policy_epoch=7), True),
        ("denied", bundle(state="DENIED", policy_epoch=...), True),
        ("an unknown state", bundle(state="THINKING", policy_epoch=...), True),
        ("the last epoch", bundle(epoch=10**15 - 1), True),
        ("past the last epoch", bundle(epoch=10**15), False),
        ("a negative epoch", bundle(epoch=-1), False),
        ("denied without a stamp", bundle(state="DENIED", epoch=..., digest=...), False),
        ("a digest with a space", bundle(digest="a b"), False),
        ("converged without a policy epoch", bundle(policy_epoch=...), False),
        ("no time to live", bundle(ttl=0), False),
        ("another nonce", bundle(nonce=NONCE[::-1]), False),
        ("another capability", bundle(capability="y"), False),
        ("another issuer", bundle(iss="org-c"), False),
        ("another audience", bundle(aud="org-c"), False),
        ("a token's typ", ED.sign("caller", base), False),
        ("signed by another key", OTHER.sign("bundle", base, kid="ed"), False),
    )
    return {"keys": KEYS, "caller": "org-a", "peer": "org-b", "offer": offer, "cases": cases}


def offers():
    def offer(**changes):
        return compact(changed({"version": 1, "capability": "x", "nonce": NONCE}, **changes))

    return table(
        "about body valid",
        ("plain", offer(), True),
        ("an unknown member", offer(note=1), True),
        ("the shortest nonce", offer(nonce="n" * 16), True),
        ("the longest nonce", offer(nonce="n" * 256), True),
        ("a short nonce", offer(nonce="n" * 15), False),
        ("a nonce is measured in bytes", offer(nonce="é" * 129), False),
        ("no nonce", offer(nonce=...), False),
        ("version 2", offer(version=2), False),
        ("version true", offer(version=True), False),
        ("no version", offer(version=...), False),
        ("a capability that is not encoded", offer(capability="Get Weather"), False),
        ("no capability", offer(capability=...), False),
        ("over 4 KiB", offer(note="a" * 4096), False),
        ("not JSON", "{", False),
    )


def fence():
    everyone = ["org-a", "org-d", "org-p"]
    cases = table(
        "about caller epoch digest claimed routed refused",
        ("admitted", "org-a", "42", "d", "x", "x", None),
        ("an earlier epoch", "org-a", "41", "d", "x", "x", "stale"),
        ("a later epoch", "org-a", "43", "d", "x", "x", "stale"),
        ("an epoch with a sign", "org-a", "+42", "d", "x", "x", "stale"),
        ("another digest", "org-a", "42", "D", "x", "x", "stale"),
        ("no epoch", "org-a", None, "d", "x", "x", "stale"),
        ("no digest", "org-a", "42", None, "x", "x", "stale"),
        ("no claim", "org-a", "42", "d", None, "x", "unrouted"),
        ("another claim", "org-a", "42", "d", "held", "x", "unrouted"),
        ("no route", "org-a", "42", "d", "x", None, "unrouted"),
        ("no route and no claim", "org-a", "42", "d", None, None, "unrouted"),
        ("an unknown capability", "org-a", "42", "d", "y", "y", "denied"),
        ("an unlisted caller", "org-c", "42", "d", "x", "x", "denied"),
        ("a denied caller", "org-d", "42", "d", "x", "x", "denied"),
        ("a denied capability", "org-a", "42", "d", "shut", "shut", "denied"),
        ("a pending caller", "org-p", "42", "d", "x", "x", "pending"),
        ("a pending capability", "org-a", "42", "d", "held", "held", "pending"),
        ("stale before unrouted", "org-a", "41", "d", "held", "x", "stale"),
        ("stale before denied", "org-d", "41", "d", "x", "x", "stale"),
        ("unrouted before denied", "org-d", "42", "d", "held", "x", "unrouted"),
        ("a denied caller before a pending capability", "org-d", "42", "d", "held", "held", "denied"),
        ("a denied capability before a pending caller", "org-p", "42", "d", "shut", "shut", "denied"),
    )
    states = {"x": "CONVERGED", "held": "PENDING", "shut": "DENIED"}
    return {
        "epoch": 42,
        "digest": "d",
        "callers": {"org-a": "CONVERGED", "org-c": "CONVERGED", "org-d": "DENIED", "org-p": "PENDING"},
        "capabilities": {name: {"callers": everyone, "state": state} for name, state in states.items()},
        "cases": cases,
    }


def requests():
    def rpc(method, **params):
        return compact({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    def passes(protocol, methods):
        return [(method, protocol, "/", rpc(method), "pass", None) for method in methods.split()]

    def nested(depth):
        return rpc("tools/call", name="x", arguments="@").replace('"@"', "[" * depth + "]" * depth)

    invalid = [
        ("a batch", f"[{rpc('ping')}]"),
        ("two methods", '{"method":"ping","method":"tools/call"}'),
        ("two methods, one escaped", '{"method":"ping","\\u006dethod":"tools/call"}'),
        ("a method in another case", '{"method":"ping","Method":"tools/call"}'),
        ("trailing data", rpc("ping") + "{}"),
        ("not JSON", "{"),
        ("a method that is no string", '{"method":1}'),
        ("too deep", nested(200)),
    ]
    return table(
        "about protocol path body is capability",
        *passes("mcp", "initialize server/discover ping logging/setLevel completion/complete tools/list"),
        *passes("mcp", "prompts/list resources/list resources/templates/list notifications/initialized"),
        *passes("mcp", "resources/subscribe resources/unsubscribe subscriptions/listen events/subscribe"),
        *passes("mcp", "events/unsubscribe tasks/get tasks/result tasks/update tasks/cancel tasks/list"),
        ("a client's reply", "mcp", "/", '{"jsonrpc":"2.0","id":1,"result":{}}', "pass", None),
        ("a tool", "mcp", "/", rpc("tools/call", name="x"), "dispatch", "x"),
        ("a tool with a space", "mcp", "/", rpc("tools/call", name="Get Weather"), "dispatch", "Get%20Weather"),
        ("an escaped method", "mcp", "/", rpc("tools/call", name="x").replace("/", "\\/"), "dispatch", "x"),
        ("a call without an id", "mcp", "/", '{"method":"tools/call","params":{"name":"x"}}', "dispatch", "x"),
        ("any arguments", "mcp", "/", rpc("tools/call", name="x", arguments={"a": 1, "A": 2}), "dispatch", "x"),
        ("deep arguments", "mcp", "/", nested(100), "dispatch", "x"),
        *((name, "mcp", "/", rpc(name), "dispatch", name) for name in ("resources/read", "prompts/get", "new", "Ping")),
        ("no tool", "mcp", "/", rpc("tools/call"), "invalid", None),
        ("two tools", "mcp", "/", rpc("tools/call", name="x", Name="y"), "invalid", None),
        ("neither a request nor a reply", "mcp", "/", "{}", "invalid", None),
        *passes("a2a", "GetTask ListTasks CancelTask SubscribeToTask GetExtendedAgentCard"),
        *passes("a2a", "tasks/get tasks/list tasks/cancel tasks/resubscribe agent/getAuthenticatedExtendedCard"),
        *(
            (name, "a2a", "/", rpc(name), "dispatch", None)
            for name in ("SendMessage", "message/stream", "GetTaskPushNotificationConfig", "New")
        ),
        ("a message by its path", "a2a", "/message:send", '{"message":{}}', "dispatch", None),
        ("a cancel by its path", "a2a", "/tasks/1:cancel", "{}", "pass", None),
        ("a subscription by its 0.3 path", "a2a", "/v1/tasks/1:subscribe", "{}", "pass", None),
        ("the path sends and the body reads", "a2a", "/message:send", rpc("GetTask"), "dispatch", None),
        ("the path cancels and the body sends", "a2a", "/tasks/1:cancel", rpc("SendMessage"), "dispatch", None),
        *((about, protocol, "/", body, "invalid", None) for protocol in ("mcp", "a2a") for about, body in invalid),
    )


def render(value, indent=""):
    """One case to a line."""
    inner = indent + " "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + compact(case) for case in value) + f"\n{indent}]"
    if isinstance(value, dict) and (not indent or "cases" in value):
        members = (f'{inner}"{name}": {render(member, inner)}' for name, member in value.items())
        return "{\n" + ",\n".join(members) + f"\n{indent}}}"
    return compact(value)


if __name__ == "__main__":
    print(render({part.__name__: part() for part in (names, key_sets, tokens, bundles, offers, fence, requests)}))
