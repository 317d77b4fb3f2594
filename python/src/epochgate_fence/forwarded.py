"""The headers that tell the application where a request came from."""

from collections.abc import Collection, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from .errors import ConfigError

Header = tuple[bytes, bytes]
FAMILIES = (
    b"x-forwarded",
    b"x-original-forwarded",
    b"x-auth-request-",
    b"x-ssl-client-",
    b"ssl-client-",
    b"x-amzn-oidc-",
    b"x-goog-authenticated-user-",
    b"x-ms-client-principal",
    b"cf-connecting-ip",
)
CLAIMS = {
    b"forwarded",
    b"forwarded-for",
    b"x-real-ip",
    b"x-originating-ip",
    b"x-remote-ip",
    b"x-remote-addr",
    b"x-envoy-external-address",
    b"remote-user",
    b"x-remote-user",
    b"x-webauth-user",
    b"x-original-host",
    b"x-scheme",
    b"x-url-scheme",
    b"front-end-https",
    b"cf-visitor",
    b"cloudfront-forwarded-proto",
}


class TrustedProxies:
    def __init__(self, ranges: Collection[str]) -> None:
        self._unix = "unix" in ranges
        try:
            self._ranges = [ip_network(it, strict=False) for it in ranges if it != "unix"]
        except ValueError as error:
            raise ConfigError(f"trusted_proxies takes addresses, ranges such as 10.0.0.0/8, or unix: {error}") from None

    def correct(self, headers: list[Header], client: Sequence[object] | None) -> list[Header]:
        """Puts the address that the server reports in place of what anyone but a trusted proxy claims."""
        host = client[0] if client else None
        address = _address(host)
        if any(address in it for it in self._ranges) if address else self._unix and not host:
            return headers
        kept, claimed = [], set()
        for header in headers:
            name = header[0].lower().replace(b"_", b"-")
            if name.startswith(FAMILIES) or name.endswith(b"client-ip") or name in CLAIMS:
                claimed.add(name)
            else:
                kept.append(header)
        if address:
            text = str(address).encode()
            kept.append((b"x-forwarded-for", text))
            if b"x-real-ip" in claimed:
                kept.append((b"x-real-ip", text))
            if b"forwarded" in claimed:
                kept.append((b"forwarded", (b"for=%s" if address.version == 4 else b'for="[%s]"') % text))
        return kept


def _address(host: object) -> IPv4Address | IPv6Address | None:
    try:
        # A zone may hold any text.
        address = ip_address(str(host).partition("%")[0])
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address
