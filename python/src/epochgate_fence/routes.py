"""From a path to the capabilities that a request may claim."""

import re
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple
from urllib.parse import unquote

from . import rpc
from .errors import ConfigError, Rejected
from .exchange import Exchange
from .names import wire_name

PLAIN = re.compile(r"/|(/[^/\s%;?#*{}]+)+/?")
TRICKY = re.compile(r"[\x00-\x1f\x7f\\]|/\.\.?(?:[/;]|$)")
CARDS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
OAUTH = "/.well-known/oauth-protected-resource"


@dataclass(frozen=True)
class Route:
    """For `http`, a prefix of whole segments. For `mcp` and `a2a`, the path where the server speaks that protocol.

    `capability` is what a dispatch must claim, or a list of what it may claim. On an `mcp` route, the default is the
    tool's name. With `gated=False`, any caller that is not denied passes without a stamp.
    """

    path: str
    _: KW_ONLY
    protocol: Literal["http", "a2a", "mcp"] = "http"
    capability: str | Sequence[str] = ()
    gated: bool = True


class Dispatch(NamedTuple):
    routed: Collection[str]


class Pass(NamedTuple):
    served: Collection[str] | None


class Entry(NamedTuple):
    prefix: str
    protocol: str
    capabilities: tuple[str, ...]
    gated: bool


class Routes:
    def __init__(self, routes: Sequence[Route], declared: Collection[str]) -> None:
        self._declared = declared
        self.entries = sorted((_entry(route, declared) for route in routes), key=lambda it: (-len(it.prefix), it))
        self._loose = [(_loosen(entry.prefix) + "/", entry) for entry in self.entries]
        if len(dict(self._loose)) < len(self.entries):
            raise ConfigError("two routes have the same path, or paths that differ only in case")
        agents = [entry.prefix for entry in self.entries if entry.protocol == "a2a"]
        self._cards = {prefix + card for agent in agents for prefix in ("", agent) for card in CARDS}
        self._has_mcp = any(entry.protocol == "mcp" for entry in self.entries)

    def _find(self, path: str) -> Entry | None:
        inside = path + "/"
        entry = next((entry for entry in self.entries if inside.startswith(entry.prefix + "/")), None)
        # An application that is lax about spelling must not run one route's work under another's capability.
        loose = _loosen(path) + "/"
        if entry and entry is not next((other for prefix, other in self._loose if loose.startswith(prefix)), None):
            raise _ambiguous()
        return entry

    async def classify(self, request: Exchange, path: str) -> Dispatch | Pass:
        entry, verb, headers = self._find(path), request.scope["method"], request.headers
        is_metadata = path in self._cards or self._has_mcp and f"{path}/".startswith(f"{OAUTH}/")
        # A route that was written for such a path has the last word.
        if is_metadata and verb == "GET" and not (entry and "/.well-known" in entry.prefix):
            await request.read(0)
            return Pass(self._declared)
        if entry is None:
            return Dispatch(())
        if not entry.gated:
            return Pass(None)
        rest = path[len(entry.prefix) :].removesuffix("/")
        if entry.protocol == "mcp":
            if rest:
                return Dispatch(())
            if name := rpc.mcp_dispatch(verb, headers, await request.read(request.max_body)):
                return Dispatch(entry.capabilities or (name,))
            return Pass(entry.capabilities or self._declared)
        if entry.protocol == "a2a":
            if not rpc.A2A_PATHS.fullmatch(rest):
                return Dispatch(())
            if not rpc.is_a2a_dispatch(verb, rest, headers, await request.read(request.max_body)):
                return Pass(entry.capabilities)
        return Dispatch(entry.capabilities)


def local_path(path: str, raw_path: bytes, root_path: str) -> str:
    """The path that the application routes by: decoded, and below the point where it is mounted."""
    again = unquote(path)
    has_slash = b"%2f" in raw_path.lower() or again.count("/") != path.count("/")
    if has_slash or not path.startswith("/") or TRICKY.search(again):
        raise _ambiguous()
    if root_path and f"{path}/".startswith(f"{root_path}/"):
        return path[len(root_path) :] or "/"
    return path


def _ambiguous() -> Rejected:
    return Rejected(400, "ambiguous_path", "The path could reach another route than it names; send it in plain form.")


def _loosen(path: str) -> str:
    segments = (segment.partition(";")[0] for segment in unquote(path).casefold().split("/"))
    return "".join(f"/{segment}" for segment in segments if segment)


def _entry(route: Route, declared: Collection[str]) -> Entry:
    if not isinstance(route, Route):
        raise ConfigError(f"the route {route!r} must be a Route, such as Route('/mcp', protocol='mcp')")
    where = f"the route {route.path}"
    if not PLAIN.fullmatch(route.path) or TRICKY.search(route.path):
        raise ConfigError(f"{where} must be a plain path that starts with /, without wildcards or escapes")
    if route.protocol not in ("http", "a2a", "mcp"):
        raise ConfigError(f"{where} has the protocol {route.protocol!r}; choose http, a2a or mcp")
    names = [route.capability] if isinstance(route.capability, str) else route.capability
    for name in names:
        if wire_name(name) not in declared:
            raise ConfigError(f"{where} names {name!r}, which is not in `capabilities`")
    if not route.gated and (names or route.protocol != "http"):
        raise ConfigError(f"{where} is not gated, so it takes no capability or protocol")
    if route.gated and not names and route.protocol != "mcp":
        raise ConfigError(f"{where} needs a capability, or gated=False")
    return Entry(route.path.removesuffix("/"), route.protocol, tuple(wire_name(it) or it for it in names), route.gated)
